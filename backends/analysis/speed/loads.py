"""Gives each cold start to a measured run, so that loads are paired round by round like any other figure."""

from backends.analysis.run import Run
from backends.model.events import ColdStarted
from backends.model.requests import Side


class Loads:
    """A cold start belongs to the measured run that it was part of, or else to the side's next one."""

    def __init__(self) -> None:
        self._latest: dict[Side, Run | None] = {}
        self._waiting: dict[Side, list[float]] = {}
        self._have_loaded: set[Side] = set()

    def note_run(self, side: Side, run: Run | None) -> None:
        """`run` is None for a warm-up or a probe."""
        self._latest[side] = run
        if run:
            for ms in self._waiting.pop(side, []):
                self._give(run, ms)

    def add(self, cold_start: ColdStarted) -> None:
        if run := self._latest.get(cold_start.side):
            self._give(run, cold_start.ms)
        else:
            self._waiting.setdefault(cold_start.side, []).append(cold_start.ms)

    def _give(self, run: Run, ms: float) -> None:
        if run.side in self._have_loaded:
            run.load_ms = ms
        else:
            run.first_load_ms = ms
            self._have_loaded.add(run.side)
