"""The real command on a pseudo-terminal, which reads all that is drawn and draws none of it."""

import fcntl
import os
import pty
import struct
import subprocess
import termios
import threading
import time
from contextlib import suppress

import psutil

from backends.history import library
from tests.support.driving import LIMIT_S, LLMDUEL
from tests.support.folded import loaded

CTRL_Q, CTRL_R = "\x11", "\x12"
_TAIL_BYTES = 4096


class Terminal:
    def __init__(self, *arguments, size=(160, 45), program=LLMDUEL):
        self._command = [program, *(str(getattr(argument, "url", argument)) for argument in arguments)]
        self._size = size
        self._awaited, self._seen = b"", threading.Event()

    def __enter__(self):
        self._own_end, its_end = pty.openpty()
        fcntl.ioctl(its_end, termios.TIOCSWINSZ, struct.pack("4H", *self._size[::-1], 0, 0))
        environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        environment |= {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self._earlier = set(library.recordings())
        self.launched_t = time.perf_counter()
        self.process = psutil.Popen(self._command, stdin=its_end, stdout=its_end, stderr=its_end, env=environment)
        os.close(its_end)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.press(CTRL_Q)
        try:
            self.process.wait(LIMIT_S)
        except (subprocess.TimeoutExpired, psutil.TimeoutExpired):
            self.process.kill()
            raise
        self._reader.join()
        os.close(self._own_end)

    def _read(self):
        before = b""
        with suppress(OSError):
            while data := os.read(self._own_end, 2**16):
                if self._awaited and self._awaited in before + data:
                    self._awaited, self._seen_t = b"", time.perf_counter()
                    self._seen.set()
                before = data[-len(self._awaited) :]

    def press(self, keys):
        os.write(self._own_end, keys.encode())

    def seconds_until(self, text, keys):
        """From pressing the keys until the text is drawn."""
        self._seen.clear()
        self._awaited, start_t = text.encode(), time.perf_counter()
        self.press(keys)
        assert self._seen.wait(LIMIT_S), f"{text} was never drawn"
        return self._seen_t - start_t

    def next_duel(self, limit_s=LIMIT_S):
        """Waits for its recording to end, and gives that."""
        deadline = time.monotonic() + limit_s
        while time.monotonic() < deadline:
            time.sleep(0.5)
            for path in set(library.recordings()) - self._earlier:
                with path.open("rb") as file:
                    file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
                    if b'"duel_ended"' in file.read():
                        self._earlier.add(path)
                        return loaded(path)
        raise TimeoutError("the duel never ended")

    @property
    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def cpu_s(self):
        return sum(sum(process.cpu_times()[:2]) for process in self.family)

    def cpu_percent(self, seconds):
        """Of one core, for all of llmduel's processes, over the seconds to come."""
        before = self.cpu_s()
        time.sleep(seconds)
        return 100 * (self.cpu_s() - before) / seconds

    def rss_mb(self):
        return sum(process.memory_info().rss for process in self.family) / 1e6
