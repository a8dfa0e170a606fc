"""Command lines and child processes on Windows."""

import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from backends.config import values
from backends.launch.supervisor import SHELL_FLAG
from backends.system.ipc import python_command
from tests.support.driving import LIMIT_S, gone, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="`make test-windows` runs it")

_CRASH_AND_LEAVE_A_WORKER = """
import pathlib, subprocess, sys, time
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid, flush=True)
while not pathlib.Path("crash").exists():
    time.sleep(0.05)
sys.exit(7)
"""


def test_flags_keep_their_backslashes_lose_their_quotes_and_can_be_repeated():
    words = values.flags(r"""--lora \\nas\a.gguf -m "C:\O'Brien\my models\" --kwargs '{"a": "\n"}' #1""")
    assert words == ("--lora", r"\\nas\a.gguf", "-m", "C:\\O'Brien\\my models\\", "--kwargs", r'{"a": "\n"}', "#1")
    assert values.flags(shlex.join(words)) == words


def test_the_worker_of_a_server_that_crashed_is_ended():
    Path("scratch").mkdir()
    # Not the virtual environment's launcher, which ends its own child.
    server = [sys._base_executable, "-c", _CRASH_AND_LEAVE_A_WORKER]
    command = [*python_command("backends.launch.supervisor"), "scratch", *server]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as supervisor:
        worker = psutil.Process(int(supervisor.stdout.readline()))
        Path("crash").touch()
        assert supervisor.wait(LIMIT_S) == 7
    wait_until(lambda: gone(worker))


def test_a_build_command_reaches_the_shell_with_its_quotes():
    Path("scratch").mkdir()
    command = [*python_command("backends.launch.supervisor"), "scratch", SHELL_FLAG, 'echo "Visual Studio"&& exit 5']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as supervisor:
        assert (supervisor.stdout.read().strip(), supervisor.wait(LIMIT_S)) == ('"Visual Studio"', 5)
