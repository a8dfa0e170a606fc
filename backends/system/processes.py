"""What differs between systems in starting a process: how its command line is split, and keeping ctrl+c from it."""

import shlex
import subprocess
import sys
from typing import Any

# Keywords for `Popen`. The terminal's ctrl+c then reaches only llmduel, which decides what ends.
if sys.platform == "win32":
    AWAY_FROM_CTRL_C: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    AWAY_FROM_CTRL_C: dict[str, Any] = {"start_new_session": True}


def split_words(text: str) -> list[str]:
    """Splits as a POSIX shell does, except that on Windows a backslash is an ordinary character, as in a path.

    Raises ValueError for an unclosed quote.
    """
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if sys.platform == "win32":
        lexer.escape = ""
    return list(lexer)
