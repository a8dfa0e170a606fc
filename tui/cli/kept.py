"""The commands for what llmduel keeps: `history`, `report` and `cache`."""

import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from backends.launch.downloads import cache_contents, clear_cache
from backends.model.errors import UsageError
from backends.recordings import library
from backends.recordings.reader import recordings_folder
from backends.system.files import cache_folder, write_whole
from tui import wording
from tui.cli.config import Config
from tui.cli.options import FORMATS
from tui.reports.export import export
from tui.reports.history import HISTORY_COLUMNS, history_row


def history(config: Config, names: list[str]) -> None:
    console, paths = Console(highlight=False), library.find_recordings(names)
    if config.get("delete"):
        if not paths:
            raise UsageError("No recording is named.", "Give their names from `llmduel history`.")
        library.delete(paths)
        console.print(f"Deleted {wording.plural(len(paths), 'recording')}.")
        return
    if not (paths := paths or library.recordings()):
        console.print("No recordings yet. Every duel makes one, unless --no-save is given.")
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("name", no_wrap=True, min_width=max(len(path.stem) for path in paths))
    for title in HISTORY_COLUMNS:
        table.add_column(title, overflow="fold")
    for path in reversed(paths):
        table.add_row(*map(Text, (wording.one_line(path.stem), *history_row(library.entry(path)))))
    console.print(table)
    console.print(Text(f"\nIn {recordings_folder()}", "dim"), soft_wrap=True)


def report(config: Config, name: str | None) -> None:
    path, output = library.find_recording(name), config.get("output", "-")
    _, duel = library.load(path)
    duel.private = config.get("no_text", False)
    ending = Path(output).suffix.lower().removeprefix(".")
    content = export(duel, config.get("format", ending if ending in FORMATS else "md"))
    if output == "-":
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    try:
        if Path(output).exists() and path.samefile(output):
            raise UsageError(f"--output would overwrite the recording {output}.", "Give it another name.")
        write_whole(Path(output), content)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}.", "Give --output another file.") from None


def cache(config: Config) -> None:
    console, contents = Console(highlight=False), cache_contents()
    total = f"{wording.size(sum(contents.values()))} in {cache_folder()}"
    if config.get("clear"):
        clear_cache()
        console.print(Text(f"Deleted {total}"), soft_wrap=True)
        return
    for name, size in contents.items():
        console.print(Text(f"{wording.size(size):>9}  {wording.one_line(name)}"))
    console.print(Text(f"{total}. `llmduel cache --clear` deletes it."), soft_wrap=True)
