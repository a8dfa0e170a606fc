"""Asks the child process (`native_process.py`) for raw readings, and goes on without a gauge that hangs or crashes."""

import contextlib
import logging
import math
import queue
import subprocess
import threading
from collections import deque
from collections.abc import Collection, Mapping
from typing import BinaryIO, Generic, TypeVar

import msgspec
from msgspec import Struct

from backends.model.events import now
from backends.sensors.native_process import Answer, Question
from backends.system.ipc import Child, pack, payloads, python_command
from backends.system.processes import AWAY_FROM_CTRL_C

ONCE = math.inf
"""The interval of a gauge whose reading never changes."""
_FIRST_WAIT_S = 5.0
_WAIT_S = 0.25
"""An answer that takes longer is used by the next reading."""
_HANG_S = 8.0
_STALE_S = 2.0
"""How long after it was due again a reading is still shown."""
_SPARE_STARTS = 3
"""Beyond one start for each gauge that hung or crashed."""
_STARTING = ""
"""Stands among the gauges' names for the process's own start."""
_log = logging.getLogger(__name__)


class RawReadings(Struct, frozen=True, kw_only=True):
    """A subclass has one field for each gauge, which is None where that gave nothing."""

    failures: dict[str, str] = {}
    """Why, by the field's name."""


_Raw = TypeVar("_Raw", bound=RawReadings)


class _Process:
    def __init__(self, module: str) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            python_command(module), stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, **AWAY_FROM_CTRL_C
        )
        Child.running.add(self._process.pid)
        self.awaited = deque([_STARTING])
        self.heard_t = now()
        """When it was last asked, or last answered."""
        self.answers: queue.SimpleQueue[tuple[float, bytes | None]] = queue.SimpleQueue()
        """Each with its time. None follows the last."""
        threading.Thread(target=self._follow, args=(self._process.stdout,), name="native", daemon=True).start()

    def ask(self, question: Question) -> None:
        assert self._process.stdin
        self.awaited.extend(question.gauges)
        self.heard_t = now()
        with contextlib.suppress(OSError):
            self._process.stdin.write(pack(question))
            self._process.stdin.flush()

    def stop(self) -> None:
        assert self._process.stdin
        Child.running.discard(self._process.pid)
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        with contextlib.suppress(OSError):
            self._process.kill()
        # A process that is stuck in a driver may outlast the kill.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)

    def _follow(self, pipe: BinaryIO) -> None:
        with contextlib.suppress(OSError), pipe:
            for payload in payloads(pipe):
                self.answers.put((now(), payload))
        self.answers.put((now(), None))


class NativeReader(Generic[_Raw]):
    def __init__(
        self, module: str, kind: type[_Raw], intervals_s: Mapping[str, float], libraries: Mapping[str, str]
    ) -> None:
        """`intervals_s` has the least time between two readings of each gauge, in the order in which they are read."""
        self._module, self._kind, self._intervals_s, self._libraries = module, kind, intervals_s, dict(libraries)
        self._types = {field.name: field.type for field in msgspec.structs.fields(kind)}
        self._process: _Process | None = None
        self._starts_left = _SPARE_STARTS
        self._pids: list[int] = []
        self._values: dict[str, tuple[float, object]] = {}
        self._due_t = dict.fromkeys(intervals_s, -math.inf)
        self._failures = dict.fromkeys(intervals_s, "no answer yet")
        self._refresh(_FIRST_WAIT_S)

    def read(self, pids: Collection[int]) -> _Raw:
        self._pids = list(pids)
        self._collect(until_t=now())
        if not self._busy:
            self._refresh(_WAIT_S)
        return self.latest()

    def latest(self) -> _Raw:
        """What has arrived so far, without asking for more."""
        fresh = {
            name: value for name, (t, value) in self._values.items() if now() - t < self._intervals_s[name] + _STALE_S
        }
        late = dict.fromkeys(self._values.keys() - fresh.keys(), "no answer")
        return self._kind(failures=late | self._failures, **fresh)

    def wait_for_every_gauge(self) -> None:
        """Long enough to get past one that hangs."""
        self._refresh(_HANG_S + _FIRST_WAIT_S)

    def capture(self) -> object:
        return msgspec.to_builtins(self.read(self._pids), str_keys=True)

    def close(self) -> None:
        self._starts_left = 0
        if self._process:
            self._process.stop()
            self._process = None

    @property
    def _busy(self) -> bool:
        return bool(self._process and self._process.awaited)

    def _refresh(self, wait_s: float) -> None:
        """Reads the gauges that are due. If one ends the process, a new one reads the rest."""
        until_t = now() + wait_s
        while self._busy or self._ask():
            self._collect(until_t)
            if self._process or now() >= until_t:
                return

    def _ask(self) -> bool:
        due = [name for name, t in self._due_t.items() if t <= now()]
        if not due:
            return False
        if self._process is None and self._starts_left:
            self._starts_left -= 1
            with contextlib.suppress(OSError):
                self._process = _Process(self._module)
        if self._process is None:
            for name in due:
                self._fail(name, "its process does not run")
            return False
        self._process.ask(Question(due, self._pids, self._libraries))
        return True

    def _collect(self, until_t: float) -> None:
        while (process := self._process) and (process.awaited or not process.answers.empty()):
            calling = bool(process.awaited) and process.awaited[0] != _STARTING
            hung_t = process.heard_t + _HANG_S if calling else math.inf
            try:
                t, payload = process.answers.get(timeout=max(0, min(until_t, hung_t) - now()))
            except queue.Empty:
                if now() >= hung_t:
                    self._give_up(process, "hung")
                elif now() < until_t:
                    continue
                return
            if payload is None:
                self._give_up(process, "crashed")
                return
            process.heard_t = t
            if (name := process.awaited.popleft()) != _STARTING:
                self._keep(name, t, msgspec.msgpack.decode(payload, type=Answer))

    def _keep(self, name: str, t: float, answer: Answer) -> None:
        self._due_t[name] = t + self._intervals_s[name]
        if answer.failure:
            self._fail(name, answer.failure)
        else:
            self._values[name] = (t, msgspec.msgpack.decode(answer.value, type=self._types[name]))
            self._failures.pop(name, None)

    def _fail(self, name: str, failure: str) -> None:
        if self._failures.get(name) != failure:
            _log.info("gauge %s failed: %s", name, failure)
        self._failures[name] = failure
        self._values.pop(name, None)

    def _give_up(self, process: _Process, what_happened: str) -> None:
        """Ends the process. The gauge that it was reading is never asked for again."""
        process.stop()
        self._process = None
        if process.awaited and (name := process.awaited[0]) != _STARTING:
            self._due_t[name] = math.inf
            self._starts_left += 1
            self._fail(name, f"reading {name} {what_happened}")
