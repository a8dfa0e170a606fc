"""Plays a file of `llmduel doctor --capture` through the real sensors. `python -m tests.support.captures FILE` does."""

import json
import re
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import msgspec
import pynvml

from backends.model.readings import CpuReading
from backends.sensors import apple_readings, windows_readings
from backends.sensors.amd import Amd
from backends.sensors.apple import Apple
from backends.sensors.cpu import Cpu
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.intel import Intel
from backends.sensors.nvml import Nvml
from backends.sensors.windows import Windows

FIRST_PID = 100
"""The processes of a capture get ids from here up."""
_CLOCKS = [f"backends.sensors.{module}.now" for module in ("cpu", "machine_state", "intel")]


class Played(NamedTuple):
    cpu: CpuReading
    gpus: list[GpuSample]


def play(capture, root):
    """What the sensors' code makes of each sample. `root` is an empty folder."""
    played, present = [], SimpleNamespace(sample=capture["samples"][0])
    with ExitStack() as stack:
        for clock in _CLOCKS:
            stack.enter_context(patch(clock, lambda: present.sample["t"]))
        stack.enter_context(patch("backends.sensors.cpu._SLOW_READING_S", 0))
        stack.enter_context(patch("psutil.sensors_battery", lambda: None))
        _stand_in_for_nvml(stack, present)
        _lay_out(present.sample["raw"], root)
        cpu, sources = Cpu(root), [Nvml(0)]
        for kind in (Amd, Intel):
            sources.append(kind(sum(source.count for source in sources), root))
            # The name came from the lists of the capture's machine.
            for card, captured in zip(sources[-1].cards, present.sample["raw"].get(kind.title, ()), strict=True):
                card.name = captured["name"]
        for present.sample in capture["samples"]:
            pids = _lay_out(present.sample["raw"], root)
            for source in sources:
                source.look()
            gpus = [gpu for source in sources for gpu in source.read(pids)]
            played.append(_with_native(present.sample["raw"], cpu.read(), gpus))
    return played


def _with_native(raw, cpu, gpus):
    """Adds the answers of Windows' or macOS's libraries."""
    if Windows.title in raw:
        answers = msgspec.convert(raw[Windows.title], windows_readings.WindowsReadings, str_keys=True)
        pids = {int(pid) for pid in re.findall(r"pid_(\d+)_", json.dumps(raw[Windows.title]))}
        gpus = windows_readings.gpu_samples(answers, len(gpus), pids, nvml=gpus)
        cpu = windows_readings.with_cpu_figures(answers, cpu)
    if Apple.title in raw:
        answers = msgspec.convert(raw[Apple.title], apple_readings.AppleReadings, str_keys=True)
        gpus = [apple_readings.gpu_sample(answers, 0)]
        cpu = apple_readings.with_cpu_figures(answers, cpu)
    return Played(cpu, gpus)


def _lay_out(raw, root):
    """Writes a sample as /sys and /proc, and gives the ids of its processes."""
    _write(root, raw["CPU"])
    pids = []
    for number, card in enumerate([*raw.get(Amd.title, ()), *raw.get(Intel.title, ())]):
        node = f"renderD{128 + number}"
        _write(root / f"sys/class/drm/card{number}", card["files"] | {f"device/drm/{node}/dev": ""})
        for client in card["clients"]:
            pids.append(FIRST_PID + len(pids))
            process = root / f"proc/{pids[-1]}"
            _write(process, {"fdinfo/3": "".join(f"{key}:\t{value}\n" for key, value in client.items()), "fd/0": ""})
            (process / "fd/3").unlink(missing_ok=True)
            (process / "fd/3").symlink_to(f"/dev/dri/{node}")
    return pids


def _write(folder, files):
    for name, text in files.items():
        path = folder / name
        # A capture comes from someone else.
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"The capture names a file outside its folder: {name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes.fromhex(text) if path.name == "gpu_metrics" else text.encode())


def _stand_in_for_nvml(stack, present):
    def captured():
        return present.sample["raw"].get(Nvml.title)

    def answer(call, place, *arguments):
        for key, value in captured()["gpus"][place].items():
            name, *constants = key.split()
            if name != call or tuple(getattr(pynvml, constant) for constant in constants) != arguments:
                continue
            if isinstance(value, list):
                return [SimpleNamespace(pid=pid, **user) for pid, user in enumerate(value, FIRST_PID)]
            if isinstance(value, dict) and "error" in value:
                raise pynvml.NVMLError(value["error"])
            return SimpleNamespace(**value) if isinstance(value, dict) else value
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

    calls = {
        name: partial(answer, name.removeprefix("nvmlDeviceGet"))
        for name in dir(pynvml)
        if name.startswith("nvmlDeviceGet")
    }
    calls |= {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(captured()["gpus"]),
        "nvmlDeviceGetHandleByIndex": lambda place: place,
    }
    stack.enter_context(patch.multiple(pynvml, **calls))
    stack.enter_context(patch("backends.sensors.nvml._may_have_driver", lambda: bool(captured())))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for sample in play(json.loads(Path(sys.argv[1]).read_bytes()), Path(scratch)):
            print(sample.cpu, *sample.gpus, sep="\n", end="\n\n")
