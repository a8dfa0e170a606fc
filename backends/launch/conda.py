"""conda-forge's builds: which there are, and installing one."""

import asyncio
import contextlib
import platform
import re
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from backends.launch.cache import CONDA_MARK
from backends.launch.downloads import Download, OnBytes, download_errors, file_lock
from backends.system.files import cache_folder

if TYPE_CHECKING:
    from rattler import Gateway, RepoDataRecord

CHANNEL = "conda-forge"
_GPU_VARIANTS = ("cuda", "mps")


def driver_cuda() -> tuple[int, ...]:
    """The major and minor version of CUDA that NVIDIA's driver runs. Empty without one."""
    from rattler import VirtualPackage

    packages = (package.into_generic() for package in VirtualPackage.detect())
    version = next((str(each.version) for each in packages if each.name.normalized == "__cuda"), "")
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def has_gpu_builds() -> bool:
    """Whether this machine can run a variant that is not for the CPU."""
    return bool(driver_cuda()) or (sys.platform, platform.machine()) == ("darwin", "arm64")


def variants_by_version(package: str, gpu: bool) -> dict[str, str]:
    """Which each release would be installed in: cpu, cuda or mps."""
    from rattler import Subdir

    with download_errors(f"find {package} on {CHANNEL}"):
        found = asyncio.run(_gateway().query([CHANNEL], [Subdir.current()], [package], recursive=False))
    variants: dict[str, str] = {}
    driver = next(iter(driver_cuda()), 0) if gpu else 0
    for record in (record for records in found for record in records):
        version, kind = str(record.version), re.match(r"cpu|mps|cuda(?=_?(\d\d))", str(record.build))
        if kind and kind[0] == "cpu":
            variants.setdefault(version, "cpu")
        elif kind and gpu and int(kind[1] or 0) <= driver:
            variants[version] = kind[0]
    return variants


def is_installed(prefix: Path) -> bool:
    return (prefix / CONDA_MARK).exists()


def program(prefix: Path, name: str) -> Path:
    if sys.platform != "win32":
        return prefix / "bin" / name
    return next(prefix.glob(f"**/bin/{name}.exe"), prefix / f"{name}.exe")


def origin(package: str, version: str, prefix: Path) -> dict[str, str]:
    record = next(prefix.glob(f"conda-meta/{package}-{version}-*.json"), None)
    build = record.stem.rpartition("-")[2] if record else ""
    variant = re.split(r"_?h[0-9a-f]{7}", build)[0]
    return {"package": f"{CHANNEL} {package} {version}", "build": build, "variant": variant}


def download(package: str, version: str, gpu: bool, prefix: Path) -> Download:
    name = f"{package} {version}"
    with download_errors(f"find {name} on {CHANNEL}"):
        records = asyncio.run(_solve(package, version, gpu))
    size = sum(record.size or 0 for record in records)
    title = f"{name} for the GPU" if gpu else name
    return Download(title, CHANNEL, size, lambda on_bytes: _install(name, records, prefix, on_bytes))


def _gateway() -> "Gateway":
    from rattler import Gateway

    return Gateway(cache_dir=cache_folder() / "repodata")


async def _solve(package: str, version: str, gpu: bool) -> "list[RepoDataRecord]":
    from rattler import VirtualPackage, solve
    from rattler.exceptions import SolverError

    gateway = _gateway()
    *preferred, last = (f"{package} =={version} {variant}*" for variant in (*_GPU_VARIANTS * gpu, "cpu"))
    for spec in preferred:
        with contextlib.suppress(SolverError):
            return await solve([CHANNEL], [spec], gateway=gateway, virtual_packages=VirtualPackage.detect())
    return await solve([CHANNEL], [last], gateway=gateway, virtual_packages=VirtualPackage.detect())


def _install(name: str, records: "list[RepoDataRecord]", prefix: Path, on_bytes: OnBytes) -> None:
    from rattler import InstallerReporter, install

    arrived: dict[int, int] = {}

    class Reporter(InstallerReporter):
        def on_populate_cache_start(self, operation: int, package_name: str) -> int:
            return operation

        def on_download_start(self, cache_entry: int) -> int:
            return cache_entry

        def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
            arrived[download_idx] = progress
            on_bytes(sum(arrived.values()))

    with download_errors(f"install {name}"), file_lock(prefix):
        if is_installed(prefix):
            return
        shutil.rmtree(prefix, ignore_errors=True)
        reporter = Reporter()  # type: ignore[abstract]  # the other callbacks are optional
        try:
            asyncio.run(install(records, prefix, cache_dir=cache_folder() / "packages", reporter=reporter))
            (prefix / CONDA_MARK).touch()
        except BaseException:
            shutil.rmtree(prefix, ignore_errors=True)
            raise
