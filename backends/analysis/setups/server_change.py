"""Whether a side stayed the same server, with the same model and set-up, for all its runs."""

from collections.abc import Sequence

from msgspec import Struct

from backends.analysis.run import Run
from backends.analysis.setups.side_by_side import setup_label, setup_text
from backends.model.setup import START_SETTINGS, SetupKey, Source, normal

_WEIGHTS = (SetupKey.WEIGHTS, SetupKey.WEIGHTS_DIGEST, SetupKey.QUANTISATION, SetupKey.PARAMETERS)
_SETTINGS = (*START_SETTINGS, SetupKey.SPECULATIVE_DECODING)

_Fact = tuple[str, Source | None, str]
"""A name, where its value was read, and the request settings on which that depends."""


class ServerChange(Struct, frozen=True):
    round: int
    """The first round that had the new value."""
    name: str
    before: str
    after: str


def server_change(runs: Sequence[Run]) -> ServerChange | None:
    """The first change among one side's runs. A fact that could not be read for a run is no change."""
    known: dict[_Fact, str] = {}
    for run in runs:
        for fact, value in _facts(run).items():
            if (before := known.setdefault(fact, value)) != value:
                return ServerChange(run.started.round, fact[0], before, value)
    return None


def _facts(run: Run) -> dict[_Fact, str]:
    found: dict[_Fact, str] = {}
    if backend := run.backend:
        named = {"engine": backend.engine, "model": backend.model, "version": backend.version}
        found |= {(name, None, ""): value for name, value in named.items() if value}
    # Each prompt of a workload may ask for settings of its own.
    asked = repr(run.settings)
    if run.setup:
        for key, source in run.setup.sources.items():
            if key in _WEIGHTS or key in _SETTINGS:
                text = setup_text(key, normal(key, run.setup.setup.get(key)))
                found[setup_label(key), source, asked if key in _SETTINGS else ""] = text
    if run.counted and run.counted.context:
        found["context length", None, asked] = f"{run.counted.context:,}"
    return found
