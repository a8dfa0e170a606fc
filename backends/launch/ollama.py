"""A private Ollama: its own port, home and model store, and none of the user's settings."""

import contextlib
import hashlib
import os
import shutil
import site
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from backends.launch.downloads import cache_error, no_room_in
from backends.launch.server_process import ServerProcess
from backends.model.errors import BackendError, Failure
from backends.model.readings import size_text
from backends.protocols.error_parsing import parse_error
from backends.system.files import cache_folder
from backends.system.http import Client, HttpError


@contextlib.contextmanager
def private_ollama(program: Path, settings: Mapping[str, str] | None = None) -> Iterator[ServerProcess]:
    with ServerProcess("Ollama") as server:
        server.start([program, "serve"], ollama_environment(server, settings or {}), "/api/version")
        yield server


def ollama_environment(server: ServerProcess, settings: Mapping[str, str]) -> dict[str, str]:
    return {
        # A library installed with `pip --user` is found through the home that is replaced below.
        "PYTHONUSERBASE": site.getuserbase(),
        **{name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")},
        "OLLAMA_NO_CLOUD": "1",
        **settings,
        "HOME": str(server.folder),
        "USERPROFILE": str(server.folder),
        "OLLAMA_MODELS": str(server.folder / "models"),
        "OLLAMA_HOST": f"127.0.0.1:{server.port}",
    }


def blob_folder(server: ServerProcess) -> Path:
    (folder := server.folder / "models" / "blobs").mkdir(parents=True, exist_ok=True)
    return folder


def link_model(server: ServerProcess, name: str, manifest: bytes, blobs: Sequence[Path]) -> int:
    """Lends the server a model from another store. Nothing is imported, so nothing there is touched.

    The manifest goes where the old layout has it, as a current Ollama looks there too. Gives the bytes that had to
    be copied.
    """
    copied_bytes = sum(_link(blob, blob_folder(server) / blob.name) for blob in blobs)
    place = Path(server.folder, "models", "manifests", "registry.ollama.ai", "library", *name.split(":"))
    place.parent.mkdir(parents=True, exist_ok=True)
    place.write_bytes(manifest)
    return copied_bytes


def add_model(server: ServerProcess, name: str, files: Sequence[Path]) -> int:
    """Makes a model from one GGUF file, or from a safetensors model's files, which Ollama converts.

    Gives the bytes that had to be copied.
    """
    digests, before = {file.name: _digest(file) for file in files}, {file: file.stat() for file in files}
    copied_bytes = sum(_link(file, blob_folder(server) / f"sha256-{digests[file.name]}") for file in files)
    # Ollama tells a GGUF file by its content, but only under a name that it finds plausible.
    named = {"model.gguf" if len(files) == 1 else name: f"sha256:{digest}" for name, digest in digests.items()}
    try:
        body = msgspec.json.encode({"model": name, "files": named, "stream": False})
        with contextlib.closing(Client(server.url)) as client:
            response = client.request_blocking(f"{server.url}/api/create", timeout_s=3600, json=body)
        failure = None if response.status == 200 else parse_error(response.body).failure.detail
    except HttpError as error:
        failure = str(error)
    finally:
        # Some releases touch the file behind the link.
        for file, status in before.items():
            if file.stat().st_mtime_ns != status.st_mtime_ns:
                os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    if no_room := failure and no_room_in(failure):
        raise cache_error(no_room)
    if failure is not None:
        raise BackendError(f"{server.title} could not import {files[0]}", "Try another model or build.", failure)
    return copied_bytes


def copy_notice(model_name: str, copied_bytes: int) -> Failure:
    advice = "Set LLMDUEL_CACHE_DIR to a folder on the model's drive."
    if sys.platform == "win32":
        advice += " Or turn on Developer Mode, which allows links between drives."
    copy = f"llmduel copies {model_name} ({size_text(copied_bytes)}) each time it starts Ollama"
    return Failure(f"{copy}, because it cannot link to it from {cache_folder()}.", advice)


def _digest(file: Path) -> str:
    """Remembered, because a large model takes many seconds to hash."""
    status = file.stat()
    identity = f"{file.resolve()} {status.st_ino} {status.st_size} {status.st_mtime_ns}"
    note = cache_folder() / "digests" / hashlib.sha256(os.fsencode(identity)).hexdigest()
    with contextlib.suppress(OSError):
        if len(known := note.read_text()) == len(note.name):
            return known
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    with contextlib.suppress(OSError):
        note.parent.mkdir(exist_ok=True)
        note.write_text(digest)
    return digest


def _link(source: Path, target: Path) -> int:
    """Gives the bytes that were copied, where no kind of link is allowed."""
    for make in (target.symlink_to, target.hardlink_to):
        with contextlib.suppress(OSError):
            if not target.exists():
                make(source)
            return 0
    shutil.copyfile(source, target)
    return target.stat().st_size
