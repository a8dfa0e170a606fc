"""A private Ollama: its own port, home and model store, and none of the user's settings."""

import hashlib
import os
import shutil
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import httpx

from backends.errors import BackendError
from backends.launch.builds import Build
from backends.launch.server import Server


@contextmanager
def private_ollama(build: Build, settings: Mapping[str, str] | None = None) -> Iterator[Server]:
    with Server(f"Ollama {build.version}") as server:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")}
        environment |= {
            "HOME": str(server.folder),
            "USERPROFILE": str(server.folder),
            "OLLAMA_MODELS": str(server.folder / "models"),
            "OLLAMA_HOST": f"127.0.0.1:{server.port}",
            "OLLAMA_NO_CLOUD": "1",
            **(settings or {}),
        }
        # A library installed with `pip --user` is found through the home that was just replaced.
        environment.setdefault("PYTHONUSERBASE", site.getuserbase())
        server.start([build.program("ollama"), "serve"], environment, "/api/version")
        yield server


def blob_folder(server: Server) -> Path:
    return server.folder / "models" / "blobs"


def add_model(server: Server, name: str, files: list[Path]) -> None:
    """Makes a model from one GGUF file, or from a safetensors model's files, which Ollama converts."""
    blob_folder(server).mkdir(parents=True, exist_ok=True)
    digests = {}
    for file in files:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        digests[file.name] = f"sha256:{digest}"
        if not (blob := blob_folder(server) / f"sha256-{digest}").exists():
            _link(file, blob)
    try:
        body = {"model": name, "files": digests, "stream": False}
        response = httpx.post(f"{server.url}/api/create", json=body, timeout=600, trust_env=False)
        failure = None if response.is_success else response.text.strip()
    except httpx.TransportError as error:
        failure = str(error)
    if failure is not None:
        raise BackendError(
            f"{server.title} could not import {name}: {failure}", f"Delete {files[0].parent} and try again."
        )


def _link(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
