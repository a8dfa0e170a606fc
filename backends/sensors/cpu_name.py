"""The name of the CPU, or of the chip that holds it."""

import ctypes
import platform
import re
import sys
from pathlib import Path

from backends.system.procfs import read, read_whole

_ARM = "0x41"
_ARM_CORES = {
    "0xd03": "Cortex-A53",
    "0xd05": "Cortex-A55",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse N1",
    "0xd40": "Neoverse V1",
    "0xd42": "Cortex-A78AE",
    "0xd49": "Neoverse N2",
    "0xd4f": "Neoverse V2",
    "0xd85": "Cortex-X925",
    "0xd87": "Cortex-A725",
}


def cpu_name() -> str:
    """Where the system gives no name, the architecture's."""
    readers = {"Darwin": _from_sysctl, "Windows": _from_registry}
    try:
        name = readers.get(platform.system(), linux_cpu_name)()
    except (OSError, AttributeError):
        name = ""
    return " ".join(name.split()) or platform.machine()


def linux_cpu_name(root: Path = Path("/")) -> str:
    """An Arm processor has no name there, so its board's stands for it, or else those of its cores."""
    cpuinfo = read_whole(root / "proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)", cpuinfo, re.MULTILINE)
    if named and not named[1].startswith("ARMv"):
        return named[1]
    if board := read(root / "proc/device-tree/model").rstrip(b"\0"):
        return board.decode(errors="replace")
    cores = dict.fromkeys(re.findall(r"CPU implementer\s*: (\w+).*?CPU part\s*: (\w+)", cpuinfo, re.DOTALL))
    if cores and all(maker == _ARM and part in _ARM_CORES for maker, part in cores):
        return "Arm " + " and ".join(_ARM_CORES[part] for _, part in cores)
    return ""


def _from_sysctl() -> str:
    name = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(name) - 1)
    failed = ctypes.CDLL(None).sysctlbyname(
        b"machdep.cpu.brand_string", name, ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return "" if failed else name.value.decode(errors="replace")


def _from_registry() -> str:
    name = ""
    if sys.platform == "win32":
        import winreg

        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
            name = str(winreg.QueryValueEx(key, "ProcessorNameString")[0])
    return name
