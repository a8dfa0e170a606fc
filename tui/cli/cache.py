"""`llmduel cache`; and filling it with the builds and models that the sides need."""

from rich.console import Console
from rich.text import Text

from backends.config.loading import Config
from backends.launch.cache import cache_contents, clear_cache
from backends.launch.downloads import Download, writing_to_cache
from backends.launch.launcher import missing_downloads
from backends.launch.spec import LaunchSpec
from backends.model.errors import ExitStatus
from backends.system.files import cache_folder
from tui import wording
from tui.cli.output import PlainConsole


def cache(config: Config) -> ExitStatus:
    console, contents = PlainConsole(), cache_contents()
    total = f"{wording.size(sum(contents.values()))} in {cache_folder()}"
    if config.clear:
        with writing_to_cache():
            clear_cache()
        console.print(Text(f"Deleted {total}"), soft_wrap=True)
        return ExitStatus.DONE
    for name, size in contents.items():
        console.print(Text(f"{wording.size(size):>9}  {wording.one_line(name)}"))
    console.print(Text(f"{total}. `llmduel cache --clear` deletes it."), soft_wrap=True)
    return ExitStatus.DONE


def fetch_missing(specs: list[LaunchSpec]) -> bool:
    """Says beforehand what that takes. Gives whether anything was missing."""
    if not specs:
        return False
    console = PlainConsole(stderr=True)
    with console.status("Checking what to download"):
        downloads = missing_downloads(specs)
    if downloads:
        total = sum(download.size_bytes for download in downloads)
        console.print(Text(f"This downloads up to {total / 1e6:,.0f} MB, once, into {cache_folder()}:"))
        for download in downloads:
            console.print(Text(f"  {download.size_bytes / 1e6:5,.0f} MB  {download.title}, from {download.source}"))
        console.print("Your own Ollama and its models are left alone. ctrl+c stops.")
    for download in downloads:
        _fetch(download, console)
    return bool(downloads)


def _fetch(download: Download, console: Console) -> None:
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

    columns = (TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=console) as progress:
        task = progress.add_task(download.title, total=download.size_bytes)
        download.fetch(lambda arrived: progress.update(task, completed=arrived))
        progress.update(task, completed=download.size_bytes)
