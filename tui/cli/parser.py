"""The command line's grammar. It imports nothing heavy, so that --help is quick."""

import argparse
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NoReturn

from backends.model.errors import UsageError
from tui.cli.options import options_of


@dataclass(frozen=True)
class Command:
    does: str
    operands: str = "[A B]"
    counts: Container[int] = (0, 2)

    @property
    def takes_sides(self) -> bool:
        return "A" in self.operands.strip("[]").split()


SHELLS = ("bash", "zsh", "fish", "powershell")
COMMANDS = {
    "": Command("the live screen"),
    "run": Command("compare without the screen: progress, a table, an exit status"),
    "demo": Command("download two Ollama builds and a small model, and compare them", "", (0,)),
    "context": Command("find how long a prompt a server really reads", "A [B]", (0, 1, 2)),
    "sweep": Command("compare at each value of one setting"),
    "history": Command("list or delete recordings", "[NAME...]", range(10**6)),
    "replay": Command("play a recording on the live screen; by default the latest", "[FILE]", (0, 1)),
    "report": Command("export a recording as Markdown, HTML, CSV or JSON", "[FILE]", (0, 1)),
    "cache": Command("list or clear the downloaded builds and models", "", (0,)),
    "doctor": Command(
        "say which servers, sensors and tokenizers can be used, and why not the others", "[A [B]]", (0, 1, 2)
    ),
    "completion": Command(
        'print a shell\'s completion script, for eval "$(llmduel completion bash)"', "|".join(SHELLS), (1,)
    ),
}
_ABOUT = "Send one prompt to two LLM servers, and compare speed, memory, heat and truncation."
_SIDES = """\
A is the baseline and B the candidate. Each is one of these, with an optional #MODEL:
  a URL or host:port            an engine at its usual address, such as ollama
  a name from llmduel.toml      the path of a llama-server or ollama program to start
  ollama@VERSION or llama.cpp@VERSION, to download from conda-forge and start"""
_STATUSES = """\
exit status: 0 done; 1 a --fail-on condition held; 2 wrong usage or config;
3 a backend failed or refused; 130 interrupted"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise self.misuse(message)

    def misuse(self, message: str) -> UsageError:
        return UsageError(f"{message[:1].upper()}{message[1:]}.", f"See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"llmduel {version('llmduel')}")
        parser.exit()


def command_in(arguments: Sequence[str]) -> str:
    """Empty for the live screen."""
    return arguments[0] if arguments and arguments[0] in COMMANDS else ""


def parser_of(name: str) -> _Parser:
    command = COMMANDS[name]
    listing = "\n".join(f"  llmduel {word or '[A B]':<12}{each.does}" for word, each in COMMANDS.items())
    about = command.does if name else f"{_ABOUT}\n\ncommands:\n{listing}"
    parser = _Parser(
        prog=f"llmduel {name}".strip(),
        usage=" ".join(filter(None, ("%(prog)s", command.operands, "[options]"))),
        description=f"{about}\n\n{_SIDES}" if command.takes_sides else about,
        epilog=_STATUSES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(command=name)
    parser.add_argument("operands", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    for option in options_of(name):
        if option.kind == "switch":
            parser.add_argument(option.flag, action="store_const", const="true", help=option.help)
        else:
            action = "append" if option.kind == "repeated" else "store"
            parser.add_argument(option.flag, action=action, metavar=option.metavar, help=option.help)
    return parser


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """Options stay text here, and are None when not given."""
    name = command_in(arguments)
    parser, command = parser_of(name), COMMANDS[name]
    parsed = parser.parse_intermixed_args(arguments[bool(name) :])
    parsed.sides, count = parsed.operands if command.takes_sides else [], len(parsed.operands)
    if count in command.counts or (count == 1 and command.takes_sides and getattr(parsed, "noise", None)):
        return parsed
    if command.takes_sides:
        raise parser.misuse(f"expected a command or two servers, A and B, but got {count}")
    raise parser.misuse(f"{name} takes {command.operands or 'no addresses or files'}")
