"""Runs a duel and a soak on two servers with random weights, and compares llmduel's gauges with nvidia-smi's.

The exit status is 1 if a gauge differs or has no reference, and 2 if the check could not be made.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from comparison import Comparison
from nvidia_smi import NvidiaSmi

from backends.history.reader import read_recording
from backends.model.events import SensorsRead

_LIMIT_S, _READ_LIMIT_S = 280, 60
_LLMDUEL = [sys.executable, "-c", "import sys; from tui.cli.main import main; sys.exit(main())"]


class CannotCheck(Exception):
    pass


def _parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="python3", help="a Python that has torch and transformers")
    parser.add_argument("--output", type=Path, default=Path("gpu-check"), help="the folder for what is saved")
    parser.add_argument("--shapes", nargs=2, default=["8b", "1b"], choices=["8b", "1b", "tiny"], help="of A and B")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tokens", default="400", help="of each reply")
    parser.add_argument("--soak", default="60", metavar="SECONDS")
    return parser.parse_args()


def _torch_environment():
    # PYTHONPATH may hold llmduel's libraries, in releases that transformers refuses.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return environment | {"HF_HUB_OFFLINE": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


class Server:
    """One run of `server.py`, and what it has printed."""

    def __init__(self, python, shape, device, log):
        environment = _torch_environment()
        self._log, self._shape = log, shape
        with log.open("wb") as output:
            command = [python, Path(__file__).with_name("server.py"), shape, device]
            self.process = subprocess.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT)

    def close(self):
        self.process.kill()
        self.process.wait()

    def _printed(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1] if line.startswith('{"')]

    def url_when_ready(self, deadline):
        while not (printed := self._printed()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                advice = "It needs a Python with torch and transformers (PYTHON=...), and 20 GB on the GPU."
                raise CannotCheck(f"{self._log.read_text()[-2000:]}\nThe {self._shape} server did not start. {advice}")
            time.sleep(0.1)
        print(f"A server with {printed[0]['parameters']:,} parameters is ready", flush=True)
        return f"http://127.0.0.1:{printed[0]['port']}"

    def replies(self, since_t, tokens):
        """Its whole replies of that length, which leaves out llmduel's probes."""
        return [reply for reply in self._printed()[1:] if reply["first_t"] > since_t and reply["tokens"] == tokens]


class Check:
    def __init__(self, arguments, scratch, servers):
        self._arguments, self._scratch, self._servers = arguments, scratch, servers
        self._deadline = time.monotonic() + _LIMIT_S
        self.urls = [server.url_when_ready(self._deadline) for server in servers.values()]
        self.readings, self.runs = [], []

    def llmduel(self, *words):
        """In a folder of its own, so that none of the user's settings apply."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LLMDUEL_")}
        environment |= {f"LLMDUEL_{kind}_DIR": str(self._scratch / kind) for kind in ("CACHE", "CONFIG", "DATA")}
        print(f"\nllmduel {' '.join(map(str, words))}", flush=True)
        left_s = self._deadline - time.monotonic()
        try:
            done = subprocess.run([*_LLMDUEL, *words], env=environment, cwd=self._scratch, input=b"", timeout=left_s)
        except subprocess.TimeoutExpired:
            raise CannotCheck(f"The check was not done in {_LIMIT_S} s. Lower --tokens or --soak.") from None
        if done.returncode:
            raise CannotCheck(f"llmduel {words[0]} ended with exit status {done.returncode}.")

    def run(self, name, *words):
        """Keeps the readings, and each run beside its server's own times."""
        result, began_t = self._arguments.output / f"{name}.json", time.perf_counter()
        tokens = self._arguments.tokens
        self.llmduel("run", *words, "--max-tokens", tokens, "--warmup", "0", "--json", result)
        (recorded,) = (self._scratch / "DATA").rglob("*.jsonl")
        recording = Path(shutil.move(recorded, result.with_suffix(".jsonl")))
        self.readings += [event for event in read_recording(recording) if isinstance(event, SensorsRead)]
        runs = json.loads(result.read_text(encoding="utf-8"))["runs"]
        for side, server in self._servers.items():
            own = [run for run in runs if run["side"] == side and run["status"] == "ok"]
            replies = server.replies(began_t, int(tokens))
            if len(own) != len(replies):
                raise CannotCheck(f"{result} has {len(own)} runs of {side.upper()}, which sent {len(replies)} replies.")
            self.runs += zip(own, replies, strict=True)


def _read_gbps(arguments):
    """Before the servers start, while the GPU has no other work. None if it could not be measured."""
    command = [arguments.python, Path(__file__).with_name("read_speed.py"), arguments.device]
    try:
        done = subprocess.run(command, env=_torch_environment(), capture_output=True, check=True, timeout=_READ_LIMIT_S)
        return float(done.stdout)
    except (subprocess.SubprocessError, ValueError) as error:
        print(f"The memory's speed could not be measured: {error}", flush=True)
        return None


def _compare(arguments, stack):
    try:
        smi = NvidiaSmi()
    except (OSError, subprocess.SubprocessError) as error:
        raise CannotCheck(f"This check needs an NVIDIA GPU, and nvidia-smi did not answer: {error}") from None
    arguments.output.mkdir(parents=True, exist_ok=True)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    read_gbps = _read_gbps(arguments)
    servers = {}
    for side, shape in zip("ab", arguments.shapes, strict=True):
        server = Server(arguments.python, shape, arguments.device, scratch / f"{side}.log")
        servers[side] = stack.enter_context(contextlib.closing(server))
    check = Check(arguments, scratch, servers)
    # First, so that it is there however the rest ends.
    check.llmduel("doctor", *check.urls, "--capture", arguments.output / "capture.json")
    with smi:
        check.run("duel", *check.urls, "--prompt", "Tell a long story.", "--rounds", "2", "--cool-to", "off")
        check.run("soak", check.urls[0], "--workload", "soak", "--time-limit", arguments.soak)
    (arguments.output / "nvidia-smi.json").write_text(json.dumps(smi.samples))
    comparison = Comparison(smi.samples, {side: server.process.pid for side, server in servers.items()})
    for reading in check.readings:
        comparison.add_reading(reading)
    comparison.add_read_speed(check.readings[-1], read_gbps)
    for run, reply in check.runs:
        comparison.add_run(run, reply)
    return comparison


def main():
    arguments = _parse_arguments()
    arguments.output = arguments.output.absolute()
    try:
        with contextlib.ExitStack() as stack:
            comparison = _compare(arguments, stack)
    except (CannotCheck, OSError) as problem:
        print(problem, file=sys.stderr)
        return 2
    (arguments.output / "comparison.txt").write_text(comparison.table() + "\n")
    outcome = "Every gauge agrees." if comparison.passed else "Not every gauge agrees."
    print(f"\n{comparison.table()}\n\n{outcome} The capture and the results are in {arguments.output}.")
    return 0 if comparison.passed else 1


if __name__ == "__main__":
    sys.exit(main())
