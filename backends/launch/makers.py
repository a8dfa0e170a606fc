"""The releases of Ollama's and llama.cpp's makers: which there are, and which archives suit this machine."""

import contextlib
import ctypes.util
import functools
import os
import platform
import re
import sys
from pathlib import Path

from msgspec import Struct

from backends.launch import github
from backends.launch.conda import driver_cuda
from backends.launch.github import Asset, Release
from backends.model.errors import BackendError
from backends.system.procfs import read

_REPOSITORIES = {"ollama": "ollama/ollama", "llama.cpp": "ggml-org/llama.cpp"}
_NUMBERED = {"ollama": re.compile(r"v(\d+\.\d+\.\d+)"), "llama.cpp": re.compile(r"b(\d+)")}
_POINTER = "nightly-tag.txt"
"""All that a llama.cpp release such as v0.3.0 holds: the tag of the build that has its archives."""
_ARCHIVE = r"\.(?:tar\.zst|tar\.gz|tgz|zip)"
_AMD, _GPU_VENDORS = b"0x1002", {b"0x1002", b"0x10de", b"0x8086"}
_FIRST_WITH_CUDA_13 = (7, 5)
_NATIVE_CODE = {(8, 6), (8, 7), (8, 9), (12, 0), (12, 1)}
"""The compute capabilities for which llama.cpp's releases hold machine code."""
# Windows had no archive named for the CPU until one build served them all.
_SAME_AS = {"": "cpu", "avx2": "cpu", "llvm": "cpu", "hip-radeon": "rocm"}


class Machine(Struct, frozen=True):
    system: str
    """linux, darwin or win32."""
    processor: str
    """x64, arm64, or the system's own word."""
    cuda: int = 0
    """The newest major version that both the driver and the GPUs can run."""
    amd: bool = False
    vulkan: bool = False
    jetpack: int = 0
    newest_ptx: tuple[int, ...] = ()
    """The driver's version of CUDA, if llama.cpp has only PTX for some GPU: no driver compiles a newer toolkit's."""

    def __str__(self) -> str:
        return f"{ {'darwin': 'macOS', 'win32': 'Windows'}.get(self.system, self.system.title()) } on {self.processor}"


@functools.cache
def this_machine() -> Machine:
    name = platform.machine().lower()
    processor = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}.get(name, name)
    if sys.platform == "win32":
        drivers = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")
        amd, vulkan = any(drivers.glob("amdhip64*.dll")), (drivers / "vulkan-1.dll").exists()
    else:
        vendors = {read(path).strip() for path in Path("/sys/class/drm").glob("card*/device/vendor")}
        amd, vulkan = _AMD in vendors, bool(vendors & _GPU_VENDORS and ctypes.util.find_library("vulkan"))
    jetpack = {b"# R35": 5, b"# R36": 6}.get(read("/etc/nv_tegra_release")[:5], 0)
    driver = driver_cuda()
    cuda, newest_ptx = cuda_limits(driver, _compute_capabilities() if driver else [])
    return Machine(sys.platform, processor, cuda, amd, vulkan, jetpack, newest_ptx)


def cuda_limits(driver: tuple[int, ...], gpus: list[tuple[int, ...]]) -> tuple[int, tuple[int, ...]]:
    """A machine's `cuda` and `newest_ptx`. With no GPU to read, it is taken to be an old one."""
    if not driver:
        return 0, ()
    runs_13 = bool(gpus) and min(gpus) >= _FIRST_WITH_CUDA_13
    is_native = bool(gpus) and _NATIVE_CODE.issuperset(gpus)
    return driver[0] if runs_13 else min(driver[0], 12), () if is_native else driver


def _compute_capabilities() -> list[tuple[int, ...]]:
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            return [tuple(pynvml.nvmlDeviceGetCudaComputeCapability(gpu)) for gpu in gpus]
        finally:
            pynvml.nvmlShutdown()
    return []


def too_new_toolkit(assets: list[Asset], machine: Machine) -> str | None:
    """The version of CUDA that these archives were built with, if this machine's driver cannot run them."""
    found = re.search(r"-cuda-(?:cu)?(\d+)\.(\d+)", assets[0].name)
    if found and machine.newest_ptx and (int(found[1]), int(found[2])) > machine.newest_ptx:
        return f"{found[1]}.{found[2]}"
    return None


def variants(package: str, release: Release, machine: Machine) -> dict[str, list[Asset]]:
    """The archives of each variant for this system and processor. The first holds the program."""
    return (_of_ollama if package == "ollama" else _of_llama_cpp)(release, machine)


def preferred(package: str, machine: Machine) -> list[str]:
    """The variants that can run here, the best first."""
    if package == "ollama":
        jetpack = [f"jetpack{machine.jetpack}"] if machine.jetpack else []
        rocm = ["rocm"] if machine.amd else []
        return [*jetpack, *rocm, "standard"]
    cuda = [f"cuda{major}" for major in range(machine.cuda, 10, -1)]
    # Its ROCm build needs one version of ROCm installed, and its Vulkan build only the driver.
    vulkan = ["vulkan"] if machine.vulkan else []
    return ["metal", *cuda, *vulkan, "cpu"]


def _of_ollama(release: Release, machine: Machine) -> dict[str, list[Asset]]:
    """One archive has the program and most back ends. The others add one each."""
    system, processor = machine.system.replace("win32", "windows"), machine.processor.replace("x64", "amd64")
    stem = "darwin" if system == "darwin" else re.escape(f"{system}-{processor}")
    pattern = re.compile(rf"ollama-{stem}(?:-([a-z0-9]+))?{_ARCHIVE}")
    # Where a release has both, .tar.zst sorts first and .tgz last.
    in_order = sorted(release.assets, key=lambda asset: asset.name, reverse=True)
    found = {name[1]: asset for asset in in_order if (name := pattern.fullmatch(asset.name))}
    if not (main := found.pop(None, None)):
        return {}
    return {"standard": [main]} | {name: [main, extra] for name, extra in found.items()}


def _of_llama_cpp(release: Release, machine: Machine) -> dict[str, list[Asset]]:
    system = {"linux": "ubuntu", "darwin": "macos", "win32": "win"}.get(machine.system)
    pattern = re.compile(rf"(cudart-)?llama(?:-b\d+)?-bin-{system}-(?:(.+)-)?{re.escape(machine.processor)}{_ARCHIVE}")
    # Where a release has both, .tar.gz sorts first and .zip last.
    in_order = sorted(release.assets, key=lambda asset: asset.name, reverse=True)
    named = [(name, asset) for asset in in_order if (name := pattern.fullmatch(asset.name))]
    runtimes = {_version_in(name[2] or ""): asset for name, asset in named if name[1]}
    found: dict[str, list[Asset]] = {}
    for kind, asset in ((name[2] or "", asset) for name, asset in named if not name[1]):
        if not kind.startswith("cuda-"):
            found[_SAME_AS.get(kind) or re.sub(r"-[\d.]+$|-", "", kind)] = [asset]
        elif runtime := runtimes.get(version := _version_in(kind)):
            found[f"cuda{version.partition('.')[0]}"] = [asset, runtime]
    if (machine.system, machine.processor) == ("darwin", "arm64") and "cpu" in found:
        found["metal"] = found.pop("cpu")
    return found


def _version_in(kind: str) -> str:
    return re.sub(r"[^\d.]", "", kind)


def find(package: str, version: str | None) -> Release | None:
    """The release that holds this version's archives, or the latest one's."""
    letter = "b" if package == "llama.cpp" and (version or "").isdigit() else "v"
    found = github.release(_REPOSITORIES[package], version and letter + version)
    if found and (pointer := found.asset(_POINTER)):
        number = _NUMBERED[package].fullmatch(github.read_text(pointer).strip())
        return github.release(_REPOSITORIES[package], number[0]) if number else None
    return found


def version_of(release: Release) -> str:
    return release.tag_name.lstrip("vb")


@functools.cache
def latest(package: str) -> str:
    """Asked once, so that it means one version for as long as llmduel runs."""
    found = find(package, None)
    if not (found and _NUMBERED[package].fullmatch(found.tag_name)):
        raise BackendError(f"GitHub names no latest release of {package}.", f"Give its number, as {package}@VERSION.")
    return version_of(found)


def tagged_versions(package: str, start: str = "") -> set[str]:
    tags = github.tags(_REPOSITORIES[package], _NUMBERED[package].pattern[0] + start)
    return {number[1] for tag in tags if (number := _NUMBERED[package].fullmatch(tag))}


def versions_back_to(package: str, oldest: str, newest: str) -> set[str]:
    """At least the releases from one to the other."""
    if package == "llama.cpp":
        # It has more builds than GitHub will list as releases, and marks each new one as a pre-release.
        starts = (oldest[:length] for length in range(len(oldest), 0, -1) if len(oldest) == len(newest))
        return tagged_versions(package, next(filter(newest.startswith, starts), ""))
    found: set[str] = set()
    for page in github.release_pages(_REPOSITORIES[package]):
        final = (each.tag_name for each in page if not (each.prerelease or each.draft))
        found |= {number[1] for tag in final if (number := _NUMBERED[package].fullmatch(tag))}
        if oldest in map(version_of, page):
            break
    return found
