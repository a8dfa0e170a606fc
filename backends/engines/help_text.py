"""The flags and defaults of one llama.cpp build, as its own `--help` lists them."""

import re
from collections.abc import Iterator

from msgspec import Struct

from backends.engines.engine import Engine, ServerFlag
from backends.model.setup import SetupKey, SetupValue, normal, setting_text

_FLAG = r"--?[A-Za-z][\w.-]*"
_ENTRY = re.compile(
    rf"^(?P<flags>{_FLAG}(?:, +{_FLAG})*)(?: (?P<hint>\S+))?(?P<text>.*(?:\n(?:[ \t].*)?)*)",
    re.MULTILINE,
)
"""One space leads to the name of a value, and more to the description. That goes on in indented lines."""
_DEFAULT = re.compile(r"default: '?([\w+.-]+)'?[,)]")
_PROOF = "--ctx-size"
"""Every build has this flag. A text without it is some other program's, or an error."""
_EVERY_LAYER = "999"


class Option(Struct, frozen=True):
    takes_value: bool
    text: str
    """The name of its value, and its description."""

    def offers(self, word: str) -> bool:
        """Whether it names this word as a value: in quotes, or in a list of choices."""
        return re.search(rf"['\[|{{]{re.escape(word)}['\]|}}]", self.text) is not None


Help = dict[str, Option]
"""By each spelling of a flag."""


def read_help(text: str) -> Help | None:
    """None for a text that is not llama.cpp's list of flags."""
    options: Help = {}
    for entry in _ENTRY.finditer(text.replace("\r\n", "\n")):
        option = Option(entry["hint"] is not None, " ".join(f"{entry['hint'] or ''} {entry['text']}".split()))
        options |= dict.fromkeys(re.findall(_FLAG, entry["flags"]), option)
    return options if _PROOF in options else None


def listed_name(flag: ServerFlag, help: Help) -> str | None:
    """The first of a setting's flags that the build has."""
    return next((name for name in (*flag.flags, *flag.negations) if name in help), None)


def listed_default(flag: ServerFlag, help: Help) -> SetupValue:
    """None where the help gives none, or only -1 for the server's own choice."""
    if (name := listed_name(flag, help)) is None:
        return None
    if found := _DEFAULT.search(help[name].text):
        return None if found[1] == "-1" else normal(flag.key, found[1])
    # A switch is off until it is given, so one that is named --no-x leaves x on.
    has_both_ways = name in flag.flags and any(negation in help for negation in flag.negations)
    return None if help[name].takes_value or has_both_ways else name in flag.negations


def spelled(engine: Engine, key: SetupKey, value: object, help: Help | None) -> list[str] | None:
    """The words that give a build this setting; None if it lacks it. With no help, they are a guess."""
    if (flag := engine.flag_for(key)) is None:
        return None
    if help is None:
        return flag.words(value)
    return next((words for words in _ways(flag, value, help) if not words or words[0] in help), None)


def _ways(flag: ServerFlag, value: object, help: Help) -> Iterator[list[str]]:
    """The newest first. No words at all are a way where the value is the build's default."""
    name, word = listed_name(flag, help), setting_text(value)
    if flag.key is SetupKey.MMAP:
        yield ["--load-mode", "mmap" if value else "none"]
    if flag.negations or flag.key is SetupKey.CPU_MOE:
        yield flag.words(value)
    elif name and not help[name].takes_value:
        if value is True:
            yield [name]
    elif name and (word not in ("auto", "all") or help[name].offers(word)):
        yield [name, word]
    elif name and word == "all":
        yield [name, _EVERY_LAYER]
    if name and listed_default(flag, help) == value:
        yield []
