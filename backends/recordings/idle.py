"""Keeps a watch's recording from growing while no request passes."""

from backends.model.events import AnyEvent, DuelEnded, RunSettled, RunStarted, SensorsRead


class IdleReadings:
    """Of the sensors' readings in a quiet spell, only the first and the last are recorded."""

    def __init__(self) -> None:
        self._open_runs: set[int] = set()
        self._quiet = False
        self._held: SensorsRead | None = None

    def to_record(self, event: AnyEvent) -> list[AnyEvent]:
        """Takes each event of the watch, in order."""
        if isinstance(event, SensorsRead):
            was_quiet, self._quiet = self._quiet, event.at_rest and not self._open_runs
            if was_quiet and self._quiet:
                self._held = event
                return []
            self._held = None
        elif isinstance(event, RunSettled):
            self._open_runs.discard(event.run)
        elif isinstance(event, RunStarted | DuelEnded):
            if isinstance(event, RunStarted):
                self._open_runs.add(event.run)
            held, self._held, self._quiet = self._held, None, False
            if held:
                return [held, event]
        return [event]
