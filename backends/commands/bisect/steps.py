"""What a bisect records: its builds, and each comparison of two."""

from typing import ClassVar, Literal, Self

from msgspec.structs import replace

from backends.analysis.duel import Duel
from backends.model.errors import Failure
from backends.model.requests import Record, Side
from backends.model.step import ChangeValue, Step
from backends.recordings.textless import without_details


class Candidate(Record, frozen=True):
    name: str
    """The side as it is typed, or a commit's whole hash."""
    subject: str | None = None
    """The subject line of a commit. None for a release."""

    @property
    def short_name(self) -> str:
        return self.name if self.subject is None else self.name[:9]


class BisectStep(Record, frozen=True):
    """One comparison of a bisect. Until it has run, it has only its first three fields."""

    kind: Literal["ends", "search", "confirmation"]
    a: int
    b: int
    """`a` and `b` are places among the builds."""
    result: Literal["", "good", "bad", "undecided", "skipped", "spoiled"] = ""
    """What B's build turned out to be. A fault that no other build would avoid spoils a step, and ends the search."""
    rounds: int = 0
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    grade: str = ""
    kl: float | None = None
    reason: Failure | None = None
    at_fault: int | None = None
    installed: bool = True
    started: bool = True
    on: str = ""
    """The figure that the ratio is of. Empty in a step that has no ratio."""


class Search(Record, frozen=True):
    test: str
    """What `--on` said."""
    builds: tuple[Candidate, ...]
    """The good end first."""
    tolerance: float
    key: str
    earlier: tuple[BisectStep, ...] = ()
    """The steps of an unfinished search with the same key."""


class BisectPart(Step, Record, frozen=True, tag="bisect"):
    has_parts: ClassVar[bool] = True

    title: str
    """Such as `ends` or `step 2`."""
    build: str
    """The name of B's build."""
    step: BisectStep
    search: Search | None = None
    command: str = ""
    """In recordings of format 3: the command that repeats the search. Like `search`, it is only in the first part."""

    @property
    def new_servers(self) -> bool:
        return True

    @property
    def name(self) -> str:
        return self.title if self.step.kind == "search" else f"the {self.title}"

    @property
    def awaits_verdict(self) -> bool:
        """A step of the search only has to put its build on one side of the threshold."""
        return self.step.kind != "search"

    @property
    def setting(self) -> str:
        return self.title

    def value_of(self, side: Side) -> str:
        return self.build

    def with_values(self, change: ChangeValue) -> Self:
        return replace(self, build=change(self.title, self.build))

    def without_text(self, change: ChangeValue) -> Self:
        """The part without commit messages. A subject stays a string, as that tells a commit from a release."""
        if self.search is None:
            return self
        builds = tuple(replace(build, subject=build.subject and "") for build in self.search.builds)
        earlier = tuple(
            replace(step, reason=step.reason and without_details(step.reason)) for step in self.search.earlier
        )
        return replace(self, search=replace(self.search, builds=builds, earlier=earlier), command="")


def part_of(duel: Duel) -> BisectPart:
    assert isinstance(duel.step, BisectPart)
    return duel.step
