"""SmolLM2-135M-Instruct, the demo's model: fetched as safetensors, and kept as a GGUF file."""

import shutil
from pathlib import Path
from typing import Any

from backends.folders import cache_folder
from backends.launch.builds import Build
from backends.launch.downloads import Download, OnBytes, explained, sole_writer
from backends.launch.ollama import add_model, blob_folder, private_ollama

NAME = "smollm2:135m"
REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILES = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)


def gguf_path() -> Path:
    return cache_folder() / "models" / "smollm2-135m-instruct-f16.gguf"


def download(converter: Build) -> Download:
    """`converter` is an Ollama build, and must be installed by the time that `fetch` is called."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with explained(f"find {REPOSITORY} on Hugging Face"):
        sizes = [get_hf_file_metadata(hf_hub_url(REPOSITORY, name), token=False).size or 0 for name in _FILES]
    return Download(REPOSITORY, "Hugging Face", sum(sizes), lambda on_bytes: _fetch(converter, on_bytes))


def _fetch(converter: Build, on_bytes: OnBytes) -> None:
    folder = gguf_path().with_suffix(".download")
    with explained(f"download {REPOSITORY}"), sole_writer(gguf_path()):
        if gguf_path().exists():
            return
        files = _fetch_files(folder, on_bytes)
        with private_ollama(converter) as server:
            add_model(server, NAME, files)
            next(blob for blob in blob_folder(server).iterdir() if _is_gguf(blob)).replace(gguf_path())
        shutil.rmtree(folder)


def _fetch_files(folder: Path, on_bytes: OnBytes) -> list[Path]:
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

    for name in _FILES:
        files.append(Path(hf_hub_download(REPOSITORY, name, local_dir=folder, token=False, tqdm_class=Relay)))
    return files


def _is_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"
