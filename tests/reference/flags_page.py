"""The reference of commands, flags, variables and config keys."""

from backends.config.loading import BACKEND_OPTIONS
from backends.config.options import OPTIONS, SECTIONS
from tests.reference.markdown import in_code, paragraph, table
from tui.cli.parser import COMMANDS, help_of, takes

TITLE = "Flags, variables and config keys"
SOURCE = "the options and the parser"


def blocks():
    yield paragraph("""
        `llmduel COMMAND --help` prints the same. A value that starts with a side's letter and a colon, shown as `x:`,
        is for that side only. [Configuration](../configuration.md) says which of a flag, a variable and a key of
        `llmduel.toml` wins. A flag with no variable or key beside it has none.""")
    yield "## Flags"
    for title, options in SECTIONS:
        yield "### Of one or two commands" if title == "this command" else f"### {title.capitalize()}"
        yield table(("Flag", "Meaning", "Variable", "Key"), map(_cells, options))
    yield paragraph(f"""
        The sides are the variables `LLMDUEL_A` to `LLMDUEL_H`, and the keys `a` to `h`. A `[backends.NAME]` table takes
        `url` or `command`, and `env`, `api_key_env`, {in_code(BACKEND_OPTIONS)}.""")
    yield "## By command"
    for name, command in COMMANDS.items():
        yield from _command(name, command)


def _cells(option):
    value = "[x:]" * option.per_side + option.metavar
    variable = "" if option.sources == "flag" else f"`{option.variable}`"
    key = f"`{option.name}`" if option.sources == "all" else ""
    return f"`{f'{option.flag} {value}'.strip()}`", help_of(option, None), variable, key


def _command(name, command):
    options = [option for option in OPTIONS.values() if takes(name, option)]
    yield f"### llmduel {name}".strip()
    usage = " ".join(filter(None, ("llmduel", name, command.operands)))
    yield paragraph(f"`{usage}`: {command.does}.")
    if name in ("", "demo") and options == [option for option in OPTIONS.values() if takes("run", option)]:
        yield "It takes the flags of [`run`](#llmduel-run)."
    elif options:
        yield paragraph(f"It takes {in_code(option.flag for option in options)}.")
    if differing := [option for option in options if name in option.help_of]:
        yield "\n".join(f"- `{option.flag}` here: {help_of(option, name)}" for option in differing)
