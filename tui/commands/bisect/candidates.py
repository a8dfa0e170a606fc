"""Turns the operands of `llmduel bisect` into the builds to search."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from backends.commands.bisect.steps import Candidate
from backends.config.loading import Config
from backends.config.options import OPTIONS
from backends.config.sides import Ask, started_target, target_of
from backends.engines.key_search import masked_words
from backends.engines.target import Target
from backends.launch.builds import Build, builds_between
from backends.launch.commits import Commit, Repository
from backends.launch.launcher import spec_of
from backends.launch.spec import LaunchSpec
from backends.launch.variants import restarted
from backends.model.errors import UsageError
from backends.model.requests import SIDES

_GIT_FLAGS = ("git", "build", "program")


class Candidates(Struct, frozen=True):
    builds: tuple[Candidate, ...]
    server: Callable[[int], Target]
    """A new server of the build at this place, not yet started."""
    named: Sequence[Target]
    """Each side that was listed, or the one whose model and settings all the releases or commits share."""

    def spec(self, place: int) -> LaunchSpec | None:
        return spec_of(self.server(place))


def candidates(config: Config, ask: Ask) -> Candidates:
    names = config.operands
    if (given := [name for name in _GIT_FLAGS if getattr(config, name)]) and len(given) < len(_GIT_FLAGS):
        raise UsageError(
            f"--{given[0]} needs {' and '.join(f'--{name}' for name in _GIT_FLAGS if name not in given)} too.",
            "For llama.cpp: --git FOLDER --build 'cmake -B build && cmake --build build -j -t llama-server' "
            "--program build/bin/llama-server",
        )
    if len(names) > 2 and not given:
        return _listed(config if len(names) <= len(SIDES) else _for_all(config), ask)
    if len(names) > 2:
        raise UsageError(f"With --git, bisect takes two revisions, and got {len(names)}.", "Give GOOD and BAD.")
    return _commits(_for_all(config)) if given else _releases(_for_all(config), ask)


def _for_all(config: Config) -> Config:
    """Most candidates have no letter."""
    for layer in config.layers:
        if layer.origin == "flag" and layer.side and (names := layer.given.keys() - {"server"}):
            flag = OPTIONS[min(names)].flag
            raise UsageError(f"{flag} names side {layer.side}, but every build gets it.", "Leave out the letter.")
    return config.with_layers(layer for layer in config.layers if not layer.side)


def _listed(config: Config, ask: Ask) -> Candidates:
    names = config.operands
    sides = [target_of(config, SIDES[place % len(SIDES)], name, ask) for place, name in enumerate(names)]
    names = tuple(masked_words([name], {})[0] for name in names)
    sides = [replace(side, label=side.label or name) for side, name in zip(sides, names, strict=True)]
    return Candidates(tuple(map(Candidate, names)), lambda place: restarted(sides[place]), sides)


def _releases(config: Config, ask: Ask) -> Candidates:
    if len(unknown := [name for name in config.operands if "@" not in name and name not in config.backends]) == 2:
        raise _not_a_range(*unknown)
    good, bad = (target_of(config, "a", name, ask) for name in config.operands)
    spec, other = spec_of(good), spec_of(bad)
    if not (spec and spec.build and other and other.build and spec.build.package == other.build.package):
        raise _not_a_range(*config.operands)
    if (spec.model, spec.environment, good.chosen) != (other.model, other.environment, bad.chosen):
        raise UsageError(
            "The two ends differ in their model or settings, and bisect varies only the build.",
            "Give them to both, as with --model. `llmduel explain` finds the setting that causes a gap.",
        )
    builds = builds_between(spec.build, other.build)
    if len(builds) < 2:
        raise UsageError(f"Both ends are {builds[0].name}.", "Give the good release, and then the bad one.")

    def server(build: Build) -> Target:
        return replace(restarted(good, replace(spec, build=build)), label=build.name)

    return Candidates(tuple(Candidate(build.name) for build in builds), lambda place: server(builds[place]), [good])


def _not_a_range(good: str, bad: str) -> UsageError:
    return UsageError(
        f"llmduel knows of no builds between {good} and {bad}.",
        "Give two releases of one server, such as ollama@0.12.11 ollama@0.24.0; three builds or more, in order; "
        "or two revisions with --git.",
    )


def _commits(config: Config) -> Candidates:
    assert config.git and config.build and config.program
    repository = Repository(config.git, config.build, config.program)
    template = started_target(config, LaunchSpec(program=Path(config.program)), Path(config.program).name)
    commits = repository.commits(*config.operands)
    # There is no search without the ends, and a tool that they lacked may have been installed since.
    for commit in commits if config.fresh else (commits[0], commits[-1]):
        commit.forget_failure()

    def server(commit: Commit) -> Target:
        spec = spec_of(template)
        assert spec
        return replace(restarted(template, replace(spec, program=commit.program, commit=commit)), label=str(commit))

    builds = tuple(Candidate(commit.hash, commit.subject) for commit in commits)
    return Candidates(builds, lambda place: server(commits[place]), [server(commits[0])])
