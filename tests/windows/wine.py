"""Runs Windows' own Python under Wine, with the arguments given. The first call sets both up in .venv/windows.

`python -m tests.windows.wine -m pytest FILE` runs one file's tests there. The project is used in place, so a change to
it needs no new set-up.
"""

import asyncio
import ctypes
import fcntl
import os
import platform
import shutil
import socket
import struct
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler
from packaging.requirements import Requirement

from backends.launch.conda import CHANNEL
from tests.support.native import BUILT_VARIABLE

PROJECT = Path(__file__).parents[2]
FOLDER = PROJECT / ".venv" / "windows"
COMPILER = "x86_64-w64-mingw32-gcc"
_BASE, _VENV, _PREFIX = FOLDER / "python", FOLDER / "venv", FOLDER / "prefix"
_VERSION = "3.11"
_APT_INSTALL = ["apt-get", "install", "-y", "--no-install-recommends", "wine", "wine64", "gcc-mingw-w64-x86-64-win32"]
_TEST_LIBRARIES = {"gguf", "hypothesis", "pytest", "pytest-asyncio", "pytest-timeout", "pytest-xdist", "trustme"}
_WINDOWS = {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt", "python_version": _VERSION}
_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1
_MAKE_COMMAND = """
import sysconfig, distlib.scripts
distlib.scripts.ScriptMaker(None, sysconfig.get_path("scripts")).make("llmduel = tui.cli.main:main")
"""


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def _environment():
    dropped = ("DISPLAY", "WAYLAND_DISPLAY", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    # Without these, Wine offers to download .NET and a browser, adds menus to the desktop, and hangs after a crash.
    overrides = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
    return kept | {"WINEPREFIX": str(_PREFIX), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": overrides, "LC_ALL": "C.UTF-8"}


def _step(*command, environment=None):
    """Runs one command of the set-up, whose output is shown only if it fails."""
    done = subprocess.run(
        command, env=environment, input="", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        sys.exit(f"{done.stdout}\nThe set-up for Windows failed at: {' '.join(map(str, command))}")


def _has_wine():
    return all(map(shutil.which, ("wine", "wineserver", COMPILER)))


def _require_wine_or_root():
    if not _has_wine() and (os.geteuid() != 0 or not shutil.which("apt-get")):
        sys.exit(f"This needs Wine and mingw's C compiler. On Debian or Ubuntu:\n  sudo {' '.join(_APT_INSTALL)}")


def _install_wine():
    if _has_wine():
        return
    print("Installing Wine and mingw's C compiler", flush=True)
    # One source that is out of reach fails the update, and need not fail the installation.
    subprocess.run(["apt-get", "update"], capture_output=True)
    patient = ["-o", "Acquire::Retries=3", "-o", "DPkg::Lock::Timeout=120"]
    _step(*_APT_INSTALL, *patient, environment=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


def _make_prefix():
    _install_wine()
    _step("wine", "wineboot", "--init", environment=_environment())
    # Extensions written in Rust ask this library for random numbers, and Wine 8 lacks it.
    library = _PREFIX / "drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        exports = FOLDER / "bcryptprimitives.def"
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        _step(COMPILER, "-shared", "-nostdlib", "-Wl,--entry=0", "-o", library, exports)


async def _install_python():
    gateway = rattler.Gateway(cache_dir=FOLDER / "repodata")
    windows = rattler.Subdir("win-64")
    records = await rattler.solve([CHANNEL], [f"python {_VERSION}.*"], gateway=gateway, platforms=[windows, "noarch"])
    await rattler.install(records, _BASE, cache_dir=FOLDER / "packages", platform=windows, show_progress=False)


def _requirements():
    """pip judges markers by this machine, so they are judged here, and colorama, which only Windows needs, is named."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    for_tests = [
        each for each in map(Requirement, project["optional-dependencies"]["dev"]) if each.name in _TEST_LIBRARIES
    ]
    wanted = ["colorama", "distlib"]
    for requirement in (*map(Requirement, project["dependencies"]), *for_tests):
        if requirement.marker is None or requirement.marker.evaluate(_WINDOWS):
            requirement.marker = None
            wanted.append(str(requirement))
    return wanted


def _install_libraries(requirements):
    libraries = _VENV / "Lib" / "site-packages"
    for_windows = ["--platform", "win_amd64", "--python-version", _VERSION, "--only-binary", ":all:"]
    _step(sys.executable, "-m", "pip", "install", "--no-compile", "--target", libraries, *for_windows, *requirements)
    (libraries / "llmduel.pth").write_text(windows_path(PROJECT), encoding="utf-8")


def set_up():
    """Does nothing while the last set-up was finished, and was for these libraries and this folder."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("The tests under Wine need Linux on x86-64.")
    _require_wine_or_root()
    requirements, mark = _requirements(), FOLDER / "installed"
    wanted = "\n".join([str(PROJECT), _VERSION, *requirements])
    if mark.exists() and mark.read_text() == wanted:
        _install_wine()
        return
    print(f"Setting up Wine and Windows' Python in {FOLDER.relative_to(PROJECT)}", flush=True)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(_make_prefix), pool.submit(_install_libraries, requirements)]
        asyncio.run(_install_python())
        for job in jobs:
            job.result()
    # A virtual environment, as users have: on Windows its python.exe is only a launcher of the real one.
    _step("wine", _BASE / "python.exe", "-m", "venv", "--without-pip", windows_path(_VENV), environment=_environment())
    _step("wine", _VENV / "Scripts" / "python.exe", "-c", _MAKE_COMMAND, environment=_environment())
    mark.write_text(wanted)


def _take_own_network():
    """Gives the tests a loopback of their own, which only root may. They pass without it, but can take minutes longer.

    Wine finds a socket's owner by searching every process, once for each socket of the machine.
    """
    # Wine's server opens the sockets, so one that still runs from the set-up must end first.
    subprocess.run(["wineserver", "--wait"], env=_environment())
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _pass_on(pipe):
    while output := pipe.read1():
        sys.stdout.buffer.write(output)
        sys.stdout.flush()


def run_python(arguments):
    """Its streams are pipes, as Python under Wine cannot use a file or a closed stream of Linux in their place."""
    command = ["wine", _VENV / "Scripts" / "python.exe", *arguments]
    pipe = subprocess.PIPE
    python = subprocess.Popen(command, env=_environment(), stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)
    python.stdin.close()
    output = threading.Thread(target=_pass_on, args=[python.stdout], daemon=True)
    output.start()
    status = python.wait()
    # Wine's own processes, and any that were left behind, hold the pipe open.
    output.join(timeout=1)
    return status


def _build_stand_in():
    """The DLL that gives scripted GPU readings. Wine has no compiler, so its tests cannot build it themselves."""
    library = FOLDER / "windows_libraries.dll"
    _step(COMPILER, "-shared", "-o", library, PROJECT / "tests" / "support" / "windows_libraries.c")
    os.environ[BUILT_VARIABLE] = windows_path(library)


def run_tests(arguments):
    _build_stand_in()
    _take_own_network()
    try:
        return run_python(arguments)
    finally:
        # It ends what runs in this prefix, and no other Wine.
        subprocess.run(["wineserver", "--kill"], env=_environment())


if __name__ == "__main__":
    set_up()
    sys.stdout.flush()
    run = run_tests if sys.argv[1:3] == ["-m", "pytest"] else run_python
    # py-rattler's threads can crash an interpreter that is being torn down.
    os._exit(run(sys.argv[1:]))
