"""Shell completion, through argcomplete. It reads the config and the history, and asks no server."""

import argparse
import contextlib
import os
import re
from collections.abc import Iterable

from argcomplete import autocomplete, shellcode
from argcomplete.completers import FilesCompleter

from backends.config.options import OPTIONS
from backends.model.errors import ExitStatus, UsageError
from backends.model.requests import SIDES
from tui.cli.parser import COMMANDS, SHELLS, command_in, parser_of


def print_script(shell: str) -> ExitStatus:
    if shell not in SHELLS:
        raise UsageError(f"There is no completion for {shell}.", f"Give one of {', '.join(SHELLS)}.")
    print(shellcode(["llmduel"], use_defaults=False, shell=shell))
    return ExitStatus.DONE


def complete() -> None:
    """Answers the shell, and exits."""
    line = os.environ["COMP_LINE"][: int(os.environ["COMP_POINT"])]
    finished_words = re.split(r"\s+", line.lstrip())[1:-1]
    command = command_in(finished_words)
    takes_value = {option.flag for option in OPTIONS.values() if option.metavar}
    # argcomplete offers no operand after a flag, so it is shown only the word that is being typed.
    if takes_value.isdisjoint(finished_words[-1:]) and not re.search(r"""['"\\]""", line):
        line = f"llmduel {line.rpartition(' ')[2]}"
        os.environ.update(COMP_LINE=line, COMP_POINT=str(len(line)))

    def offer(prefix: str, action: argparse.Action, **_: object) -> list[str]:
        if action.dest == "operands":
            words = [*(() if finished_words else filter(None, COMMANDS)), *_operands(command)]
            # Beside the names, a whole folder's files would be noise until a path has been begun.
            with_files = "/" in prefix or (prefix and not any(word.startswith(prefix) for word in words))
        else:
            option = OPTIONS[action.dest]
            side = next((f"{side}:" for side in SIDES if prefix.startswith(f"{side}:")), "")
            words = [side + word for word in (*option.completions(), *filter(str.islower, option.metavar.split("|")))]
            with_files = "FILE" in option.metavar
        return [*words, *(FilesCompleter()(prefix) if with_files else ())]

    parser = parser_of(command)
    autocomplete(parser, always_complete_options=False, print_suppressed=True, default_completer=offer)  # type: ignore[arg-type]


def _operands(command: str) -> Iterable[str]:
    if command == "completion":
        return SHELLS
    if COMMANDS[command].takes_sides:
        from backends.config.loading import load_config
        from backends.engines.table import USUAL_ADDRESSES

        with contextlib.suppress(UsageError):
            return [*load_config(argparse.Namespace(sides=[]), use_files=True).backends, *USUAL_ADDRESSES]
    elif COMMANDS[command].operands:
        from backends.history.library import recordings

        return [path.stem for path in recordings()]
    return ()
