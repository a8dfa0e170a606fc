"""`llmduel history` and `report`."""

import sys
from collections.abc import Iterator
from pathlib import Path

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from backends.config.loading import Config
from backends.config.options import REPORT_FORMATS
from backends.config.outputs import refuse_overwriting
from backends.history import library
from backends.history.damage import refusing_damage
from backends.model.errors import ExitStatus, UsageError
from backends.recordings.format import recordings_folder
from backends.system.files import write_whole
from tui import wording
from tui.reports.export import export, export_chart, export_several
from tui.reports.history import HISTORY_COLUMNS, history_row

_PROMPT_CHARS, _LEAST_PROMPT_CHARS = 70, 24


def history(config: Config) -> ExitStatus:
    console, paths = Console(highlight=False), library.find_recordings(list(config.operands))
    if config.delete:
        if not paths:
            raise UsageError("--delete needs the names of the recordings.", "`llmduel history` lists them.")
        library.delete(paths)
        console.print(f"Deleted {wording.plural(len(paths), 'recording')}.")
        return ExitStatus.DONE
    if not (paths := paths or library.recordings()):
        console.print("No recordings yet. Every duel makes one, unless --no-save is given.")
        return ExitStatus.DONE
    rows = [(wording.one_line(path.stem), *history_row(library.entry(path), _PROMPT_CHARS)) for path in reversed(paths)]
    for line in _in_columns([("name", *HISTORY_COLUMNS), *rows], console.width if console.is_terminal else None):
        console.print(Text(line), soft_wrap=True)
    console.print(Text(f"\nIn {recordings_folder()}", "dim"), soft_wrap=True)
    return ExitStatus.DONE


def _in_columns(rows: list[tuple[str, ...]], width: int | None) -> Iterator[str]:
    """The prompt is cut to the terminal's width, or gets a line of its own if that leaves too little of it."""
    sizes = [max(cell_len(row[place]) for row in rows) for place in range(len(rows[0]) - 1)]
    room = width and width - sum(sizes) - 2 * len(sizes)
    for number, (*cells, prompt) in enumerate(rows):
        start = "".join(set_cell_size(cell, size + 2) for cell, size in zip(cells, sizes, strict=True))
        if width is None or room is None:
            yield f"{start}{prompt}".rstrip()
        elif room >= _LEAST_PROMPT_CHARS:
            yield f"{start}{_cut(prompt, room)}".rstrip()
        else:
            yield start.rstrip()
            if number and prompt:
                yield f"    {_cut(prompt, width - 4)}"


def _cut(text: str, width: int) -> str:
    return text if cell_len(text) <= width else f"{set_cell_size(text, width - 1)}…"


def report(config: Config) -> ExitStatus:
    output = config.output
    ending = Path(output).suffix.lower().removeprefix(".")
    unnamed = "svg" if config.chart else "md"
    format = config.format or (ending if ending in REPORT_FORMATS else unnamed)
    if config.chart and format != "svg":
        raise UsageError(f"--chart is for SVG, and the format is {format}.", "Give --output a file that ends in .svg.")
    content = _exported(config, format)
    if output == "-":
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return ExitStatus.DONE
    try:
        refuse_overwriting("--output", output, config)
        write_whole(Path(output), content)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}.", "Give --output another file.") from None
    if not config.format and format == "md" and ending not in (*REPORT_FORMATS, "", "markdown", "txt"):
        said = f"{output} holds Markdown. The formats are {wording.listed(REPORT_FORMATS)}; choose one with --format."
        print(wording.escape_controls(f"llmduel: warning: {said}"), file=sys.stderr)
    return ExitStatus.DONE


def _exported(config: Config, format: str) -> bytes:
    paths = library.find_recordings(list(config.operands)) or [library.find_recording(None)]
    experiments = [library.load(path)[1] for path in paths]
    for path, experiment in zip(paths, experiments, strict=True):
        experiment.private = config.no_text
        # Each is tried by itself, so that an error names the one that is damaged.
        with refusing_damage(path):
            content = export(experiment, "html" if format == "svg" else format)
    if format == "svg":
        return export_chart(experiments, config.chart)
    if len(config.operands) < 2:
        return content
    are_distinct = len({path.stem for path in paths}) == len(paths)
    names = [path.stem if are_distinct else str(path) for path in paths]
    return export_several(dict(zip(names, experiments, strict=True)), format)
