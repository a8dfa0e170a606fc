"""The child process in which a system's own libraries are called, so that a hang or a crash there cannot stop a duel.

A gauge is one raw reading, which fails alone. The parent names the gauges that it wants, and gets one answer for each,
in that order. It therefore knows which call never returned.
"""

import contextlib
import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, Protocol

import msgspec
from msgspec import Struct

from backends.system.ipc import pack, payloads, private_output

FIRST_SPAN_S = 0.1
"""A rate needs two samples. A gauge takes the first when it opens, and waits this long."""


class Question(Struct, frozen=True):
    gauges: list[str]
    pids: list[int]
    libraries: dict[str, str]
    """The file of each library, by its short name."""


class Answer(Struct, frozen=True):
    """An empty one says that the process has started."""

    value: msgspec.Raw = msgspec.Raw(msgspec.msgpack.encode(None))
    failure: str = ""


class Refused(Exception):
    """A native call gave an error. The message goes into captures, so it must hold no path."""


class Library:
    def __init__(self, name: str, file: str) -> None:
        self._name = name
        try:
            self._library = ctypes.CDLL(file, use_errno=True)
        except OSError:
            raise Refused(f"{name} is missing") from None

    def function(self, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
        """A new binding each time, so one function can be bound with several signatures."""
        try:
            function = self._library[name]
        except AttributeError:
            raise Refused(f"{self._name} has no {name}") from None
        function.restype, function.argtypes = result, arguments
        return function

    def address_of(self, variable: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self._library, variable))


class Gauge(Protocol):
    def read(self, pids: list[int]) -> object:
        """The raw reading. `pids` are the servers' processes."""


Load = Callable[[str], Library]
"""Loads a library by its short name."""
GaugeKinds = Mapping[str, Callable[[Load], Gauge]]


def check(call: str, status: int) -> None:
    """For calls that give 0 on success."""
    if status:
        raise Refused(f"{call} gave 0x{status & 0xFFFFFFFF:08X}")


class _Gauges:
    """Opens each gauge when it is first asked for, and only once."""

    def __init__(self, kinds: GaugeKinds) -> None:
        self._kinds = kinds
        self._opened: dict[str, Gauge] = {}
        self._not_opened: dict[str, Answer] = {}

    def answer(self, name: str, question: Question) -> Answer:
        if name in self._not_opened:
            return self._not_opened[name]
        try:
            if name not in self._opened:
                self._opened[name] = self._kinds[name](lambda library: Library(library, question.libraries[library]))
            value = self._opened[name].read(question.pids)
            return Answer(msgspec.Raw(msgspec.msgpack.encode(value)))
        except Exception as error:  # On Windows, ctypes turns even an access violation into an exception.
            failed = Answer(failure=str(error) if isinstance(error, Refused) else f"{name}: {type(error).__name__}")
        if name not in self._opened:
            self._not_opened[name] = failed
        return failed


def _private_input() -> BinaryIO:
    """On Windows, loading a library can block for as long as another thread reads the standard input."""
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    return pipe


def _listen(pipe: BinaryIO, questions: queue.SimpleQueue[bytes]) -> None:
    """Runs in a thread of its own, so that the process ends with its parent even while a call hangs."""
    with contextlib.suppress(OSError):
        for payload in payloads(pipe):
            questions.put(payload)
    os._exit(0)


def serve(kinds: GaugeKinds) -> None:
    output, gauges = private_output(), _Gauges(kinds)
    questions: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(_private_input(), questions), daemon=True).start()

    def send(answer: Answer) -> None:
        try:
            output.write(pack(answer))
            output.flush()
        except OSError:
            os._exit(0)

    send(Answer())
    while True:
        question = msgspec.msgpack.decode(questions.get(), type=Question)
        for name in question.gauges:
            send(gauges.answer(name, question))
