"""The API keys and passwords in a command's flags and variables."""

import re
from collections.abc import Iterator, Mapping, Sequence

_SECRET_NAME = re.compile(r"(?i)[\w-]*(api.?key|token|secret|password)")


def split_secrets(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each variable and word as its open part, and the secret that ends it. A program or a script is never one."""
    for name, value in environment.items():
        yield (f"{name}=", value) if _SECRET_NAME.fullmatch(name) else (f"{name}={value}", "")
    for place, word in enumerate(command):
        name, equals, value = word.partition("=")
        if place > 1 and command[place - 1].startswith("-") and _SECRET_NAME.fullmatch(command[place - 1]):
            yield "", word
        elif place and equals and _SECRET_NAME.fullmatch(name):
            yield name + equals, value
        else:
            yield word, ""
