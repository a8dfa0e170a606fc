"""Models from Hugging Face, kept as GGUF files. A repository that has none is converted by Ollama."""

import logging
import re
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from backends.launch.builds import Build
from backends.launch.downloads import Download, OnBytes, download_errors, file_lock
from backends.launch.ollama import add_model, blob_folder, private_ollama
from backends.model.errors import UsageError
from backends.system.files import cache_folder

CONVERTER = Build("ollama", "0.20.7")
_NAME = re.compile(r"(?:(?:hf|huggingface)\.co/)?(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?", re.ASCII)
_CONVERTED = re.compile(
    r"(config|generation_config|special_tokens_map|tokenizer(_config)?|added_tokens)\.json|tokenizer\.model|[^/]*\.safetensors"
)
_USUAL_QUANTISATION = "Q4_K_M"


class HubModel(Struct, frozen=True):
    repository: str
    tag: str = ""
    """A part of the GGUF file's name, such as its quantisation."""

    @classmethod
    def named(cls, name: str) -> "HubModel | None":
        found = _NAME.fullmatch(name)
        return cls(found[1], found[2] or "") if found and not found[1].endswith(".gguf") else None

    @property
    def path(self) -> Path:
        return cache_folder() / "models" / f"{'--'.join(filter(None, (*self.repository.split('/'), self.tag)))}.gguf"

    def missing_downloads(self) -> list[Download]:
        """In the order that they must be fetched. With nothing missing, this uses no network."""
        if self.path.exists():
            return []
        from huggingface_hub import get_hf_file_metadata, hf_hub_url, list_repo_files
        from huggingface_hub.errors import HfHubHTTPError

        with download_errors(f"find {self.repository} on Hugging Face"):
            try:
                names = self._choose(list_repo_files(self.repository))
                size = sum(get_hf_file_metadata(hf_hub_url(self.repository, name)).size or 0 for name in names)
            except HfHubHTTPError as error:
                if error.response.status_code not in (401, 403, 404):
                    raise
                raise UsageError(
                    f"{self.repository} is no file, no model of your Ollama, and not to be had from Hugging Face.",
                    "Check the name. A gated model needs HF_TOKEN.",
                ) from None
        converts = not names[0].endswith(".gguf")
        own = Download(self.repository, "Hugging Face", size, lambda on_bytes: self._fetch(names, converts, on_bytes))
        return [*(CONVERTER.missing_downloads() if converts else ()), own]

    def _choose(self, names: list[str]) -> list[str]:
        ggufs = [name for name in names if name.endswith(".gguf") and "mmproj" not in name.lower()]
        if not ggufs and not self.tag and any(name.endswith(".safetensors") for name in names):
            return [name for name in names if _CONVERTED.fullmatch(name)]
        wanted = re.compile(rf"(^|[-_./]){re.escape(self.tag or _USUAL_QUANTISATION)}(\.gguf)?$", re.IGNORECASE)
        chosen = ggufs if len(ggufs) == 1 and not self.tag else [name for name in ggufs if wanted.search(name)]
        if len(chosen) != 1:
            raise UsageError(
                f"{self.repository} has no single GGUF file for {self.tag or _USUAL_QUANTISATION}. "
                f"It has: {', '.join(ggufs[:12]) or 'none'}.",
                f"Name one as {self.repository}:QUANTISATION. A model in several files must be merged first.",
            )
        return chosen

    def _fetch(self, names: list[str], converts: bool, on_bytes: OnBytes) -> None:
        folder = self.path.with_suffix(".download")
        with download_errors(f"download {self.repository}"), file_lock(self.path):
            if self.path.exists():
                return
            files = self._fetch_files(names, folder, on_bytes)
            if converts:
                with private_ollama(CONVERTER.program("ollama")) as server:
                    add_model(server, "converted", files)
                    next(blob for blob in blob_folder(server).iterdir() if is_gguf(blob)).replace(self.path)
            else:
                files[0].replace(self.path)
            shutil.rmtree(folder)

    def _fetch_files(self, names: list[str], folder: Path, on_bytes: OnBytes) -> list[Path]:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils.tqdm import tqdm

        files: list[Path] = []

        class Relay(tqdm):
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                super().__init__(*args, **{**kwargs, "disable": True})  # type: ignore[no-untyped-call]
                self.arrived = sum(file.stat().st_size for file in files) + kwargs.get("initial", 0)

            def update(self, n: float | None = 1) -> None:
                self.arrived += int(n or 0)
                on_bytes(self.arrived)

        for name in names:
            download = partial(hf_hub_download, self.repository, name, local_dir=folder, tqdm_class=Relay)
            files.append(Path(_in_background(download)))
        return files


def _in_background(download: Callable[[], str]) -> str:
    """Leaves the main thread free to take a signal, which the library's native code would make wait."""
    result: Future[str] = Future()

    def work() -> None:
        try:
            result.set_result(download())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return result.result()
    except KeyboardInterrupt:
        # The thread loses its connection as the process ends, and would say that it tries again.
        logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
        raise


def is_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"
