import os
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import write_config
from tests.support.driving import LIMIT_S, LLMDUEL
from tests.support.in_process import llmduel_here

ASK_BASH = """
eval "$(llmduel completion bash)"
compopt() { :; }
COMP_LINE=$1 COMP_POINT=${#1}
$(complete -p llmduel | sed 's/.*-F \\([^ ]*\\).*/\\1/') llmduel
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("llmduel do", ["doctor"]),
        ("llmduel run do", []),
        ("llmduel run ollama mi", ["mine"]),
        ("llmduel run --raw mi", ["mine"]),
        ("llmduel run --max", ["--max-tokens"]),
        ("llmduel report --max", []),
        ("llmduel report --format ", ["md", "html", "csv", "json", "svg"]),
        ("llmduel --fail-on trun", ["truncated"]),
        ("llmduel --prompt-file no", ["notes.txt"]),
    ],
)
@pytest.mark.slow
def test_bash_completes_commands_sides_flags_and_values(line, offered):
    write_config()
    Path("notes.txt").touch()
    environment = os.environ | {"PATH": f"{Path(LLMDUEL).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", ASK_BASH, "bash", line], env=environment, capture_output=True, timeout=LIMIT_S)
    assert (done.stdout.decode().split(), done.stderr) == (offered, b"")


def test_an_unknown_shell_is_told_the_known_ones():
    done = llmduel_here("completion", "csh")
    assert (done.returncode, "bash, zsh, fish" in done.stderr) == (2, True)
