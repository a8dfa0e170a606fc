"""Builds and scripts the stand-ins for Windows' and macOS's libraries, which the real bindings then load."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.driving import llmduel
from tests.support.needs import unavailable

GIB = 2**30
MIB = 2**20
BUILT_VARIABLE = "WINDOWS_STAND_IN"
"""Names the DLL that was built from `windows_libraries.c` beforehand, for Wine, which has no compiler."""

RADEON = {
    "name": "AMD Radeon RX 7900 XTX",
    "vendor": 0x1002,
    "flags": 0b11,
    "bus": 3,
    "dedicated": 24 * GIB,
    "shared": 16 * GIB,
    "heat": 664,
    "hz": 2_400_000_000,
    "max_hz": 2_500_000_000,
    "driver": 32 << 48 | 12033 << 16 | 1030,
    "integrated": 0,
}
IRIS = {"name": "Intel(R) Iris(R) Xe Graphics", "vendor": 0x8086, "flags": 0b11, "bus": 0, "integrated": 1} | {
    "dedicated": 128 * MIB,
    "shared": 8 * GIB,
    "heat": 0,
    "hz": 1_300_000_000,
}
GEFORCE = RADEON | {"name": "NVIDIA GeForce RTX 3090", "vendor": 0x10DE, "bus": 1}
SOFTWARE = {"name": "Microsoft Basic Render Driver", "vendor": 0x1414, "flags": 0b101, "bus": 0xFFFFFFFF}

DEDICATED, SHARED = r"\GPU Process Memory(*)\Dedicated Usage", r"\GPU Process Memory(*)\Shared Usage"
ALL_DEDICATED, ALL_SHARED = r"\GPU Adapter Memory(*)\Dedicated Usage", r"\GPU Adapter Memory(*)\Shared Usage"
ENGINES = r"\GPU Engine(*)\Utilization Percentage"
PROCESSOR = {
    r"\Processor Information(*)\Processor Frequency": {"0,0": 2000, "_Total": 3000},
    r"\Processor Information(*)\% Processor Performance": {"0,_Total": 50, "_Total": 140},
    r"\Processor Information(*)\% Performance Limit": {"_Total": 85},
}


def build(name, folder):
    if name == "windows_libraries" and BUILT_VARIABLE in os.environ:
        return os.environ[BUILT_VARIABLE]
    compiler = shutil.which("cc") or shutil.which("gcc")
    if name == "apple_libraries" and sys.platform == "win32":
        unavailable("The stand-in for macOS's libraries cannot be built on Windows.")
    if not compiler:
        unavailable("The stand-in libraries need a C compiler.")
    library = folder / f"{name}.dll"
    subprocess.run([compiler, "-shared", "-fPIC", "-o", library, Path(__file__).with_name(f"{name}.c")], check=True)
    return str(library)


def command(source, library):
    """The real `llmduel` command, with this one source of GPU readings, on this stand-in."""
    program = f"""
import {source.__module__} as system
from backends.sensors import gpus, native_reader
from tui.cli.main import main
system.LIBRARIES = dict.fromkeys(system.LIBRARIES, {library!r})
gpus.SOURCES = (system.{source.__name__},)
gpus.SOURCES[0].fits_this_system = lambda: True
native_reader._FIRST_WAIT_S = native_reader._WAIT_S = native_reader._HANG_S = 120
main()
"""
    return lambda *arguments: llmduel("-c", program, *arguments, program=sys.executable)


def write_script(path, values):
    """A key whose value is None is left out."""
    draft = path.with_suffix(".new")
    draft.write_text("".join(f"{key}={value}\n" for key, value in values.items() if value is not None))
    draft.replace(path)


def instance(adapter, pid=None, engine=None):
    """The name of a counter's instance. `adapter` is a place in the list of adapters."""
    process = "" if pid is None else f"pid_{pid}_"
    part = "" if engine is None else f"_eng_{engine}_engtype_Compute {engine}"
    return f"{process}luid_0x00000001_0x{0xAB00 + adapter:08X}_phys_0{part}"


def windows_script(adapters, counters):
    """`counters` maps each path to its instances' values. A value may be a pair of a status and a value."""
    values = {"adapters": len(adapters)}
    for place, adapter in enumerate(adapters):
        values |= {f"{place} {key}": value for key, value in adapter.items()}
    for path, instances in counters.items():
        values[path] = len(instances)
        for place, (name, value) in enumerate(instances.items()):
            status, number = value if isinstance(value, tuple) else (place % 2, value)
            values[f"{path} {place}"] = f"{status} {number} {name}"
    return values


def smc(sensors):
    """A sensor whose value is a whole number is not of the type that temperatures have."""
    values = {f"smc {place}": key for place, key in enumerate(sensors)}
    return values | {f"smc {key}": value for key, value in sensors.items()} | {"smc #KEY": len(sensors)}


def states(channel, **times):
    return {f"state {channel} {place}": f"{time} {name}" for place, (name, time) in enumerate(times.items())}


MAC = {
    "model": "Apple M4 Pro",
    "gpu-core-count": 16,
    "machdep.cpu.brand_string": "Apple M4 Pro",
    "hw.memsize": 48 * GIB,
    "PerformanceStatistics": 97,
    "thermal": 0,
    "kern.memorystatus_vm_pressure_level": 2,
    "isLowPowerModeEnabled": 1,
    "recommendedMaxWorkingSetSize": 36 * GIB,
    "voltage-states9": "0 400000000 1600000000 1200000000",
    "voltage-states5-sram": "1000000 4500000",
    "Energy Model/ 0": "GPU0",
    "Energy Model/ 1": "GPU Energy",
    "Energy Model/ 2": "CPU Energy",
    "unit GPU0": "mJ",
    "rate GPU0": 18_000,
    "unit GPU Energy": "nJ ",
    "rate GPU Energy": 18_500_000_000,
    "GPU Stats/GPU Performance States 0": "GPUPH",
    **states("GPUPH", OFF=500, P1=100, P2=300, P3=0, P4=0),
    "CPU Stats/CPU Core Performance States 0": "ECPU000",
    "CPU Stats/CPU Core Performance States 1": "PCPU000",
    "CPU Stats/CPU Core Performance States 2": "DIE_1_PCPU1_CPU0",
    **states("ECPU000", IDLE=0, V0P1=900, V1P0=0),
    **states("PCPU000", DOWN=5, IDLE=50, V0P1=0, V1P0=600),
    **states("DIE_1_PCPU1_CPU0", DOWN=900, IDLE=0, V0P1=100, V1P0=0),
    **smc({"F0Ac": 2000.0, "TG0B": 30.0, "Te05": 50.0, "Tg05": 70.0, "Tg0D": 74.0, "Tg0L": 5.0, "Tg0X": 99}),
}
