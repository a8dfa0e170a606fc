"""The command line's grammar. It imports nothing heavy, so that --help is quick."""

import argparse
from collections.abc import Container, Sequence
from typing import NamedTuple, NoReturn

from backends.config.options import OPTIONS, SECTIONS, Option
from backends.model import VERSION

_MOST_SIDES = 8


class Command(NamedTuple):
    module: str
    """Under `tui`. Its function of the command's name takes the Config, and gives the exit status."""
    does: str
    operands: str = "[A [B ...]]"
    counts: Container[int] = range(_MOST_SIDES + 1)
    flags_of: str | None = None
    """A command whose flags it takes, besides any that name it."""

    @property
    def takes_sides(self) -> bool:
        return not {"A", "GOOD"}.isdisjoint(self.operands.strip("[]").split())


SHELLS = ("bash", "zsh", "fish", "powershell")
COMMANDS = {
    "": Command("cli.live", "the live screen"),
    "run": Command("commands.run", "compare without the screen: progress, a table, an exit status"),
    "demo": Command("cli.live", "download two Ollama builds and a small model, and compare them", "", (0,)),
    "context": Command("commands.context", "find how long a prompt a server really reads", "A [B ...]"),
    "sweep": Command("commands.sweep", "compare at each value of a setting, or find one side's best settings"),
    "explain": Command("commands.explain", "find why one side is slow, or slower than another", "[A [B]]"),
    "quality": Command("commands.quality", "check whether each side's output is still as good as A's", "A B [C ...]"),
    "bisect": Command(
        "commands.bisect", "find the first build that got slower, or worse in another way", "GOOD BAD", range(2, 10**6)
    ),
    "watch": Command("commands.watch", "stand between an app and its server, and diagnose each request", "A", (1,)),
    "history": Command("cli.recordings", "list or delete recordings", "[NAME...]", range(10**6)),
    "replay": Command("cli.live", "play a recording on the live screen; by default the latest", "[FILE]", (0, 1)),
    "report": Command(
        "cli.recordings",
        "export recordings as Markdown, HTML, CSV, JSON or SVG; by default the latest",
        "[FILE...]",
        range(10**6),
    ),
    "compare": Command("commands.compare", "compare two recordings; by default the last two", "[OLD [NEW]]", (0, 1, 2)),
    "cache": Command("cli.cache", "list or clear the downloaded builds and models", "", (0,)),
    "doctor": Command("cli.doctor", "say which servers, sensors and tokenizers can be used, and why not the others"),
    "completion": Command(
        "cli.completion",
        'print a shell\'s completion script, for eval "$(llmduel completion bash)"',
        "|".join(SHELLS),
        (1,),
    ),
}
_ABOUT = "Send one prompt to up to eight LLM servers, and compare speed, memory, heat and truncation."
_EXAMPLES = """\
examples:
  try a new build against the old one
    llmduel run ollama@0.20.7 ollama@latest --model qwen3:8b
  check whether the GPU throttles
    llmduel ollama --model qwen3:8b --workload soak
  find out whether a long prompt is truncated, and where
    llmduel run ollama --model qwen3:8b --prompt-file report.txt"""
_SERVERS = """\
  a URL or host:port            an engine at its usual address, such as ollama
  a name from llmduel.toml      the path of a llama-server or ollama program to start
  ollama@VERSION or llama.cpp@VERSION: a release to download and start, from
    conda-forge or the project's own releases; @latest is the newest"""
_ONE_SIDE = f"A is one of these:\n{_SERVERS}"
_SIDES = f"""\
There are one to eight sides, A to H. A is the baseline, and the others are compared with it.
Each is one of these, with an optional #MODEL:
{_SERVERS}
To give a value to one side only, put its letter first, as in --context b:8192."""
_BUILDS = """\
examples:
  the releases between two, which are downloaded as they are needed
    llmduel bisect ollama@0.12.11 ollama@0.24.0 --model qwen3:8b
  three builds or more, from the good one to the bad one
    llmduel bisect old/llama-server mid/llama-server new/llama-server --model m.gguf
  the commits between two revisions
    llmduel bisect b8646 master --git llama.cpp --model m.gguf --program build/bin/llama-server \\
        --build 'cmake -B build && cmake --build build -j -t llama-server'"""
_OPERANDS = {
    "watch": ("one server", "Give the one that your app uses, as in `llmduel watch ollama`."),
    "bisect": (
        "two builds or more",
        "Give a good one and a bad one, as in `llmduel bisect ollama@0.17.7 ollama@latest --model qwen3:8b`.",
    ),
    "compare": ("two recordings at most", "Give the old one and the new one, by their names in `llmduel history`."),
}
"""What a command takes, and advice, for the wrong number of operands."""
_STATUSES = """\
exit status: 0 done; 1 a --fail-on condition held or could not be checked;
2 wrong usage or config; 3 a server failed or refused; 130 interrupted"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise self.misuse(message[:1].upper() + message[1:])

    def misuse(self, message: str, advice: str = "") -> Exception:
        from backends.model.errors import UsageError

        return UsageError(f"{message}.", advice or f"See `{self.prog} --help`.")


def command_in(arguments: Sequence[str]) -> str:
    """Empty for the live screen."""
    return arguments[0] if arguments and arguments[0] in COMMANDS else ""


def refuse_mistyped_command(word: str) -> None:
    """The live screen's first operand. One side is enough for it, so a typing error could pass for a server."""
    from difflib import get_close_matches

    from backends.engines.table import USUAL_ADDRESSES
    from backends.model.errors import UsageError

    if word and word in COMMANDS:
        raise UsageError(f"The command {word} must come first.", f"Put the flags after `llmduel {word}`.")
    may_be_a_server = not word.isalpha() or word.lower() in (*USUAL_ADDRESSES, "localhost")
    if not may_be_a_server and (nearest := get_close_matches(word.lower(), [*COMMANDS, "--help", "--version"], 1)):
        raise UsageError(f"{word!r} is neither a command nor a server.", f"Did you mean `llmduel {nearest[0]}`?")


def parser_of(name: str) -> _Parser:
    command = COMMANDS[name]
    listing = "\n".join(f"  llmduel {word or 'A [B ...]':<12}{each.does}" for word, each in COMMANDS.items())
    about = command.does if name else f"{_ABOUT}\n\n{_EXAMPLES}\n\ncommands:\n{listing}"
    operands = _BUILDS if name == "bisect" else _SIDES if _MOST_SIDES in command.counts else _ONE_SIDE
    parser = _Parser(
        prog=f"llmduel {name}".strip(),
        usage=" ".join(filter(None, ("%(prog)s", command.operands, "[options]"))),
        description=f"{about}\n\n{operands}" if command.takes_sides else about,
        epilog=_STATUSES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(command=name)
    parser.add_argument("operands", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"llmduel {VERSION}", help="show the version and exit")
    for title, options in SECTIONS:
        section = parser.add_argument_group(title)
        for option in (option for option in options if takes(name, option)):
            if option.metavar:
                action, metavar = (
                    "append" if option.takes_several else "store",
                    "[SIDE:]" * option.per_side + option.metavar,
                )
                section.add_argument(option.flag, action=action, metavar=metavar, help=_help(option, name))
            else:
                section.add_argument(option.flag, action="store_const", const="true", help=_help(option, name))
    return parser


def takes(command: str, option: Option) -> bool:
    return command in option.commands or COMMANDS[command].flags_of in option.commands


def _help(option: Option, command: str) -> str:
    return help_of(option, command).replace("%", "%%")


def help_of(option: Option, command: str | None) -> str:
    """With no command, the help that is common to all."""
    default, text = option.default, option.help if command is None else option.help_of.get(command, option.help)
    if option.repeats:
        text += "; can be repeated"
    if type(default) in (int, float):
        text += f"; default: {default}"
    return text


def _in_place_of(flag: str, command: str) -> str:
    """Advice for a flag that the command does not take."""
    from difflib import get_close_matches

    takers = {option.flag: option.commands for option in OPTIONS.values()}
    own = [option.flag for option in OPTIONS.values() if takes(command, option)]
    if flag in ("--output", "--format") and "--no-save" in own and command != "context":
        return f"Run `llmduel report {flag} ...` afterwards, or give --json FILE."
    if (flag, command) == ("--json", "report"):
        return "Give --format json, or --output a file that ends in .json."
    if flag in takers:
        return f"That is a flag of `llmduel {takers[flag][0]}`." if len(takers[flag]) == 1 else ""
    if nearest := get_close_matches(flag, own, 1, cutoff=0.75):
        return f"Did you mean {nearest[0]}?"
    if "--set" in own:
        return "Give a request setting as --set KEY=VALUE, and a server's own flags as --args 'FLAGS', or see --help."
    return ""


def _with_flags_attached(arguments: Sequence[str]) -> list[str]:
    """argparse would take the value of --args, which begins with a dash, for an option of llmduel's."""
    words = iter(arguments)
    return [
        f"{word}={value}" if word == "--args" and (value := next(words, None)) is not None else word for word in words
    ]


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """Options stay text here, and are None when not given."""
    name = command_in(arguments)
    parser, command = parser_of(name), COMMANDS[name]
    parsed, unknown = parser.parse_known_intermixed_args(_with_flags_attached(arguments[bool(name) :]))
    if unknown:
        flag = next((word for word in unknown if word.startswith("-")), unknown[0]).partition("=")[0]
        raise parser.misuse(f"{name or 'The live screen'} does not take {flag}", _in_place_of(flag, name))
    parsed.sides, count = parsed.operands if command.takes_sides else [], len(parsed.operands)
    if count in command.counts:
        return parsed
    if _MOST_SIDES in command.counts and command.takes_sides and count > _MOST_SIDES:
        raise parser.misuse(f"There can be up to {_MOST_SIDES} sides, but {count} were given")
    takes, advice = _OPERANDS.get(name, (command.operands or "no addresses or files", ""))
    raise parser.misuse(f"{name} takes {takes}, but you gave {count}", advice)
