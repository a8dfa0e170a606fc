"""The command line's grammar. It imports nothing heavy, so that --help is quick."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from backends.errors import UsageError
from tui.cli.options import options_of

_COMMANDS = {
    "run": "compare without the screen: progress, a table, an exit status",
    "context": "find how long a prompt a server really reads, and what it does past that",
    "demo": "download two Ollama builds and a small model, and compare them",
}
_OPERANDS = {"demo": "", "context": " A [B]"}
_ABOUT = "Send one prompt to two LLM servers, and compare speed, memory, heat and truncation."
_SIDES = """\
A is the baseline and B the candidate. Each is a URL or host:port, one of ollama,
llama.cpp and vllm for its usual address, or a name from llmduel.toml. Add #MODEL
where a server has several."""
_STATUSES = """\
exit status: 0 done; 1 a --fail-on condition held; 2 wrong usage or config;
3 a backend failed or refused; 130 interrupted"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}.", f"See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"llmduel {version('llmduel')}")
        parser.exit()


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """`command` is empty for the live screen. Options stay text here, and are None when not given."""
    command = arguments[0] if arguments and arguments[0] in _COMMANDS else ""
    listing = "\n".join(f"  llmduel {name:<9}{does}" for name, does in _COMMANDS.items())
    about = _COMMANDS.get(command) or f"{_ABOUT}\n\ncommands:\n  llmduel [A B]    the live screen\n{listing}"
    takes_sides = command != "demo"
    parser = _Parser(
        prog=f"llmduel {command}".strip(),
        usage=f"%(prog)s{_OPERANDS.get(command, ' [A B]')} [options]",
        description=f"{about}\n\n{_SIDES}" if takes_sides else about,
        epilog=_STATUSES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(command=command)
    parser.add_argument("sides", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    for option in options_of(command):
        if option.kind == "switch":
            parser.add_argument(option.flag, action="store_const", const="true", help=option.help)
        else:
            action = "append" if option.kind == "repeated" else "store"
            parser.add_argument(option.flag, action=action, metavar=option.metavar, help=option.help)
    parsed = parser.parse_intermixed_args(arguments[bool(command) :])
    if parsed.sides and not takes_sides:
        parser.error("the demo brings its own servers, and takes no addresses")
    if len(parsed.sides) > 2 or (len(parsed.sides) == 1 and command != "context" and not parsed.noise):
        parser.error(f"expected a command or two servers, A and B, but got {len(parsed.sides)}")
    return parsed
