"""The few lines of a server's log that are worth showing beside a failure."""

import re

_LINES, _LINE_CHARS, _LOOKED_AT = 6, 240, 600
_REQUESTS = re.compile(r"\[GIN\]|log_server_r|\"(GET|POST) /")
_TROUBLE = re.compile(r"panic|SIG[A-Z]{3,4}\b|fatal|assert|error|failed|out of memory|Cannot run", re.IGNORECASE)
_STACK = re.compile(r"\s|goroutine |created by |[\w./*()\[\]-]+\(.*\)$|\w+\s+0x[0-9a-f]+$")


def telling_lines(log: str) -> str:
    """The last lines, less requests and stack frames; and before them, any trouble that a long trace pushed out."""
    lines = [
        line for line in log.splitlines()[-_LOOKED_AT:] if line and not (_REQUESTS.search(line) or _STACK.match(line))
    ]
    earlier = [line for line in lines[:-_LINES] if _TROUBLE.search(line)][-2:]
    return "\n".join(line[:_LINE_CHARS] for line in (*earlier, *lines[-_LINES:]))
