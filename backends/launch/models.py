"""Finds the weights for a server that llmduel starts: a GGUF file, a model of the user's Ollama, or a download."""

import os
import re
from pathlib import Path

from msgspec import Struct

from backends.launch.downloads import Download
from backends.launch.hub import HubModel, is_gguf
from backends.launch.ollama_store import stored_model, stored_names
from backends.model.errors import UsageError

_ADVICE = "Give --model a GGUF file, a model of your Ollama, or a Hugging Face name such as owner/model:Q4_K_M."


class Model(Struct, frozen=True):
    name: str
    """One that Ollama accepts."""
    gguf: Path
    manifest: bytes = b""
    blobs: tuple[Path, ...] = ()
    """For a model of the user's Ollama: its manifest and all its parts, so that its template comes along."""
    hub: HubModel | None = None

    def missing_downloads(self) -> list[Download]:
        return self.hub.missing_downloads() if self.hub else []


def find_model(given: str) -> Model:
    if local := find_local_model(given):
        return local
    if hub := HubModel.named(given):
        return Model(_plain(hub.repository.partition("/")[2], hub.tag), hub.path, hub=hub)
    one_side = re.match("[a-h]:.", given)
    advice = f"A side's own model follows a #, as in llama.cpp@9222#{given[2:]}." if one_side else _ADVICE
    raise UsageError(f"{given!r} is no file, and no model of your Ollama.", advice)


def find_local_model(given: str) -> Model | None:
    path = Path(os.path.expanduser(given))
    try:
        if not path.is_file():
            return _from_store(given)
        if not is_gguf(path):
            raise UsageError(f"{given} is not a GGUF file.", _ADVICE)
    except OSError as error:
        raise UsageError(
            f"Cannot read {error.filename or given}: {error.strerror}.", "Check its permissions."
        ) from None
    return Model(_plain(path.name.removesuffix(".gguf")), path.absolute())


def local_models() -> list[str]:
    """The names in the user's Ollama, and the GGUF files in this folder."""
    return [*stored_names(), *sorted(map(str, Path().glob("*.gguf")))]


def _from_store(given: str) -> Model | None:
    if (stored := stored_model(given)) is None:
        return None
    if stored.weights is None:
        raise UsageError(
            f"Your Ollama's {given} has no GGUF weights, as with cloud and MLX models.",
            f"{_ADVICE} Or give your running Ollama as the side: ollama#{given}.",
        )
    return Model(_plain(stored.name, stored.tag), stored.weights, stored.manifest, stored.blobs)


def _plain(name: str, tag: str = "") -> str:
    name, tag = (re.sub(r"[^a-z0-9_.-]+", "-", part.lower()).strip("-._")[:60] for part in (name, tag))
    return f"{name or 'model'}:{tag or 'latest'}"
