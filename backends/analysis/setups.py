"""The two set-ups side by side."""

from dataclasses import dataclass

from backends.analysis.state import Duel
from backends.engines.server_flags import DEFAULT
from backends.model.requests import SIDES, Side

_NAMES_ONLY = ("model", "package", "build", "program")
"""Shown, and never called a difference: weights can go by two names, and two builds are the point."""
# What came of these is shown, under the trait's own name, and not what was asked for.
_IN_TRAITS = ("num_ctx", "num_thread", "num_batch", "num_gpu", "draft_num_predict")


@dataclass(frozen=True)
class Trait:
    name: str
    a: str | None
    b: str | None
    differs: bool


def traits(duel: Duel) -> list[Trait]:
    """The differences first."""
    a, b = (setup(duel, side) for side in SIDES)
    one_engine = len({backend.engine for backend in duel.backends.values()}) == 1

    def differs(name: str) -> bool:
        """What is unknown on one side is no difference, and one engine's default is unknown to another."""
        values = {a.get(name), b.get(name)}
        comparable = None not in values and (one_engine or (DEFAULT not in values and name != "variant"))
        return len(values) == 2 and comparable and name not in _NAMES_ONLY

    found = (Trait(name, a.get(name), b.get(name), differs(name)) for name in a | b)
    return sorted(found, key=lambda trait: not trait.differs)


def setup(duel: Duel, side: Side) -> dict[str, str]:
    found: dict[str, str] = {}
    if backend := duel.backends.get(side):
        found |= {"model": backend.model, **(backend.origin or {})}
    if seen := duel.setups.get(side):
        found |= seen.traits
        if seen.cpu_share is not None:
            found["share on the CPU"] = f"{seen.cpu_share:.0%}"
    counted = next((run.counted for run in duel.measured(side) if run.counted), None)
    if counted and counted.context:
        found["context"] = f"{counted.context:,}"
    if duel.started and backend:
        names = (name for settings in duel.started.settings.values() for name in settings if name not in _IN_TRAITS)
        mine = duel.started.settings[side]
        found |= {name: "not taken" if name in backend.ignored else _text(mine.get(name, DEFAULT)) for name in names}
    if counted and counted.count.template and not duel.private:
        found["template"] = counted.count.template
    return found


def _text(value: object) -> str:
    return (
        ("on" if value else "off")
        if isinstance(value, bool)
        else f"{value:g}"
        if isinstance(value, float)
        else str(value)
    )
