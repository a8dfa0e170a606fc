"""Gets the demo's servers and model, and says beforehand what that takes."""

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn
from rich.text import Text

from backends.folders import cache_folder
from backends.launch.demo import missing_downloads
from backends.launch.downloads import Download


def prepare_demo() -> None:
    console = Console(stderr=True, highlight=False)
    with console.status("Looking at what the demo needs"):
        downloads = missing_downloads()
    if downloads:
        total = sum(download.size_bytes for download in downloads)
        console.print(Text(f"The demo downloads up to {total / 1e6:,.0f} MB, once, into {cache_folder()}:"))
        for download in downloads:
            console.print(Text(f"  {download.size_bytes / 1e6:4,.0f} MB  {download.title}, from {download.source}"))
        console.print("An Ollama that you already have, and its models, are left alone. ctrl+c stops.")
    for download in downloads:
        _fetch(download, console)
    console.print("Starting two Ollama servers on loopback.")


def _fetch(download: Download, console: Console) -> None:
    columns = (TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=console) as progress:
        task = progress.add_task(download.title, total=download.size_bytes)
        download.fetch(lambda arrived: progress.update(task, completed=arrived))
        progress.update(task, completed=download.size_bytes)
