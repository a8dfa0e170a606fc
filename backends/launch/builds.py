"""Released server builds, installed from conda-forge."""

import asyncio
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from backends.folders import cache_folder
from backends.launch.downloads import Download, OnBytes, explained, sole_writer

if TYPE_CHECKING:
    from rattler import RepoDataRecord

CHANNEL = "conda-forge"


@dataclass(frozen=True)
class Build:
    package: str
    version: str

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    @property
    def prefix(self) -> Path:
        return cache_folder() / "builds" / f"{self.package}-{self.version}"

    @property
    def installed(self) -> bool:
        return self._marker.exists()

    @property
    def _marker(self) -> Path:
        return self.prefix / "llmduel-complete"

    def program(self, name: str) -> Path:
        if sys.platform != "win32":
            return self.prefix / "bin" / name
        return next(self.prefix.glob(f"**/bin/{name}.exe"), self.prefix / f"{name}.exe")

    def download(self) -> Download:
        """Asks the channel what this build needs. No package is fetched until `fetch` is called."""
        from rattler import Gateway, VirtualPackage, solve

        with explained(f"find {self} on {CHANNEL}"):
            records = asyncio.run(
                solve(
                    [CHANNEL],
                    [f"{self.package} =={self.version} cpu*"],
                    gateway=Gateway(cache_dir=cache_folder() / "repodata"),
                    virtual_packages=VirtualPackage.detect(),
                )
            )
        size = sum(record.size or 0 for record in records)
        return Download(str(self), CHANNEL, size, lambda on_bytes: self._install(records, on_bytes))

    def _install(self, records: "list[RepoDataRecord]", on_bytes: OnBytes) -> None:
        from rattler import InstallerReporter, install

        arrived: dict[int, int] = {}

        class Reporter(InstallerReporter):
            def on_populate_cache_start(self, operation: int, package_name: str) -> int:
                return operation

            def on_download_start(self, cache_entry: int) -> int:
                return cache_entry

            def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
                arrived[download_idx] = progress
                on_bytes(sum(arrived.values()))

        with explained(f"install {self}"), sole_writer(self.prefix):
            if self.installed:
                return
            shutil.rmtree(self.prefix, ignore_errors=True)
            packages = cache_folder() / "packages"
            reporter = Reporter()  # type: ignore[abstract]  # the other callbacks are optional
            asyncio.run(install(records, self.prefix, cache_dir=packages, reporter=reporter))
            self._marker.touch()
