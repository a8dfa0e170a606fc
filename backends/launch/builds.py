"""A released build of a server, by name: which source and variant that means, and the releases between two."""

import contextlib
import re
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from backends.engines.table import ENGINES
from backends.launch import archives, conda, github, makers
from backends.launch.downloads import Download, download_errors
from backends.launch.github import Release
from backends.model.errors import BackendError, UsageError
from backends.system.files import cache_folder, write_whole

BUILD_NAME = re.compile(
    r"(?:(ollama)|llama[.-]?(?:cpp|server))@[vb]?([\w.]*(?:-rc\d+)?)(?:\+([\w.-]*))?", re.IGNORECASE | re.ASCII
)
GITHUB = "github"
_NEAR_VERSIONS = 3


class _Known(Struct, frozen=True):
    """What was last heard of a release. With it, a name leads to its folder with no network."""

    release: Release
    only_source: bool = False
    """conda-forge was asked for this version, and did not have it."""


class Build(Struct, frozen=True):
    package: str
    version: str
    gpu: bool = False
    """From conda-forge, takes a variant for this machine's GPU where the release has one."""
    variant: str = ""
    """One of the makers' variants, or GITHUB for the one that suits this machine. Without, conda-forge comes first."""

    @classmethod
    def named(cls, name: str) -> "Build | None":
        """It may still be `latest`: see `pinned`."""
        if not (found := BUILD_NAME.fullmatch(name)):
            return None
        variant = GITHUB if found[3] == "" else (found[3] or "").lower()
        return cls("ollama" if found[1] else "llama.cpp", found[2].lower(), conda.has_gpu_builds(), variant)

    def pinned(self) -> "Build":
        """With the version that `latest` means now, which GitHub is asked for."""
        if self.version != "latest":
            return self
        return replace(self, version=makers.latest(self.package), variant=self.variant or GITHUB)

    def __str__(self) -> str:
        release = f"{self.package} {self.version}"
        return f"{release}+{self.variant}" if self.variant else release

    @property
    def name(self) -> str:
        """The side that gives this build."""
        variant = self._makers_variant or self.variant
        release = f"{self.package}@{self.version}"
        return f"{release}+{variant}" if variant else release

    @property
    def from_makers(self) -> bool:
        return bool(self.variant or self._makers_variant)

    @property
    def prefix(self) -> Path:
        if variant := self._makers_variant or self.variant:
            return cache_folder() / "builds" / f"{self.package}-{self.version}+{variant}"
        return self._conda_prefix

    @property
    def installed(self) -> bool:
        return archives.is_installed(self.prefix) if self.from_makers else conda.is_installed(self.prefix)

    def program(self, name: str) -> Path:
        return archives.program(self.prefix, name) if self.from_makers else conda.program(self.prefix, name)

    def origin(self) -> dict[str, str]:
        if self.from_makers:
            return {"package": f"GitHub {self.package} {self.version}"} | archives.origin(self.prefix)
        return conda.origin(self.package, self.version, self.prefix)

    def missing_downloads(self) -> list[Download]:
        """Asks its source what it needs, unless it is installed. A UsageError says that there is no such build."""
        if self.installed:
            return []
        on_conda = {} if self.variant else self._on_conda()
        if self.version in on_conda:
            if known := self._known:
                self._remember(_Known(known.release))
            return [conda.download(self.package, self.version, self.gpu, self.prefix)]
        release = self._release(set(on_conda))
        variant, known = _best_variant(self.variant, {self: release}), self._known
        self._remember(_Known(release, not self.variant or bool(known and known.only_source)))
        if self.installed:
            return []
        assets = github.with_digests(makers.variants(self.package, release, makers.this_machine())[variant], release)
        facts = {
            "build": " and ".join(asset.name for asset in assets),
            "variant": variant,
            "sha256": " and ".join((asset.sha256 or "")[:12] or "not published" for asset in assets),
        }
        source = "GitHub" if all(asset.sha256 for asset in assets) else "GitHub, with no digest to check it by"
        install = partial(archives.install, assets, str(ENGINES[self.package].program), self.prefix, facts)
        return [Download(str(replace(self, variant=variant)), source, sum(asset.size for asset in assets), install)]

    def _on_conda(self) -> dict[str, str]:
        try:
            return conda.variants_by_version(self.package, self.gpu)
        except BackendError as error:
            if not (theirs := replace(self, variant=GITHUB)).installed:
                raise
            advice = f"Its makers' build is installed, and needs no network: {theirs.name}."
            raise BackendError(error.failure.summary, advice, error.failure.detail) from None

    def _release(self, on_conda: set[str]) -> Release:
        """`on_conda` has the versions there, where it was asked first."""
        plain = f"{self.package} {self.version or 'without a version'}"
        try:
            if self.version[:1].isdigit() and (release := makers.find(self.package, self.version)):
                return release
            others = on_conda | makers.tagged_versions(self.package)
        except BackendError as error:
            if not on_conda:
                raise
            raise UsageError(
                f"{conda.CHANNEL} has no {plain}. {error.failure.summary}",
                f"{error.advice} The nearest on {conda.CHANNEL} are {_near(self.version, on_conda)}.",
                error.failure.detail,
            ) from None
        raise UsageError(
            f"Neither {conda.CHANNEL} nor GitHub has {plain}." if on_conda else f"GitHub has no release {plain}.",
            f"The nearest are {_near(self.version, others) or 'not known'}; {self.package}@latest is the newest.",
        )

    @property
    def _conda_prefix(self) -> Path:
        suffix = "-gpu" if self.gpu else ""
        return cache_folder() / "builds" / f"{self.package}-{self.version}{suffix}"

    @property
    def _makers_variant(self) -> str | None:
        """None for conda-forge's build, and until GitHub has been asked."""
        known = self._known
        if not known or not (self.variant or (known.only_source and not conda.is_installed(self._conda_prefix))):
            return None
        with contextlib.suppress(UsageError):
            return _best_variant(self.variant, {self: known.release})
        return None

    @property
    def _note(self) -> Path:
        return cache_folder() / "releases" / f"{self.package}-{self.version}.json"

    @property
    def _known(self) -> _Known | None:
        try:
            return msgspec.json.decode(self._note.read_bytes(), type=_Known)
        except (OSError, msgspec.DecodeError):
            return None

    def _remember(self, known: _Known) -> None:
        with download_errors(f"install {self}"):
            self._note.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self._note, msgspec.json.encode(known))


def builds_between(good: Build, bad: Build) -> list[Build]:
    """Every release from `good` to `bad`, both included, in that order, and all of one source and variant."""
    if (package := good.package) != bad.package:
        raise UsageError(
            f"{good} and {bad} are not releases of one server.", "Name two releases of Ollama, or two of llama.cpp."
        )
    ends = good, bad = good.pinned(), bad.pinned()
    if len(asked := {end.variant for end in ends} - {"", GITHUB}) > 1:
        raise UsageError(f"{good} and {bad} are different variants.", "Give both the same one.")
    on_conda = {} if good.variant or bad.variant else conda.variants_by_version(package, good.gpu)
    if (kind := on_conda.get(good.version)) and kind == on_conda.get(bad.version):
        alike = {version for version in on_conda if on_conda[version] == kind and re.fullmatch(r"[\d.]+", version)}
        return [replace(good, version=version) for version in _between(good.version, bad.version, alike)]
    releases = {end: end._release(set() if end.version in on_conda else set(on_conda)) for end in ends}
    variant = _best_variant(next(iter(asked), GITHUB), releases)
    first, last = (makers.version_of(releases[end]) for end in ends)
    versions = makers.versions_back_to(package, *sorted((first, last), key=_order))
    return [replace(good, version=version, variant=variant) for version in _between(first, last, versions)]


def _best_variant(asked: str, releases: dict[Build, Release]) -> str:
    """One that all of them have. `cuda` is any version of it that this machine can run."""
    package, machine = next(iter(releases)).package, makers.this_machine()
    offered = [makers.variants(package, release, machine) for release in releases.values()]
    shared = set.intersection(*map(set, offered))
    too_new = {
        name: toolkit
        for each in offered
        for name, assets in each.items()
        if (toolkit := makers.too_new_toolkit(assets, machine))
    }
    runnable = (each for each in makers.preferred(package, machine) if each not in too_new)
    suited = (each for each in runnable if asked in ("", GITHUB, each.rstrip("0123456789")))
    if best := next((each for each in (asked, *suited) if each in shared), None):
        return best
    names = " and ".join(f"{build.package} {build.version}" for build in releases)
    lacks = f"{names} has no" if len(releases) == 1 else f"{names} share no"
    if not shared:
        raise UsageError(f"{lacks} archive for {machine} on GitHub.", "Name another release, or build it yourself.")
    wanted = "variant" if asked in ("", GITHUB) else f"{asked} variant"
    advice = f"For {machine} there is {', '.join(f'+{each}' for each in sorted(shared))}."
    if too_new:
        needed, driver = min(too_new.values()), ".".join(map(str, machine.newest_ptx))
        advice = f"This GPU needs a driver for CUDA {needed} to run it, and yours is for {driver}. {advice}"
    if package == "ollama":
        advice += " The standard one finds a GPU by itself, and --set num_gpu=0 keeps it on the CPU."
    raise UsageError(f"{lacks} {wanted} for this machine.", advice)


def _order(version: str) -> tuple[list[int], bool, str]:
    """A release candidate comes before its release."""
    number, _, candidate = version.partition("-")
    return [int(part) for part in re.findall(r"\d{1,18}", number)], not candidate, candidate


def _between(first: str, last: str, versions: set[str]) -> list[str]:
    low, high = sorted(map(_order, (first, last)))
    between = {first, last, *(version for version in versions if low < _order(version) < high)}
    return sorted(between, key=_order, reverse=_order(first) > low)


def _near(wanted: str, versions: set[str]) -> str:
    """For what is no number, the newest."""
    in_order = sorted(versions - {wanted}, key=_order)
    place = sum(_order(each) < _order(wanted) for each in in_order) if wanted[:1].isdigit() else len(in_order)
    return ", ".join(in_order[max(0, place - _NEAR_VERSIONS) : place + _NEAR_VERSIONS])
