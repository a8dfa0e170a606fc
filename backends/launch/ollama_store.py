"""Reads the model store of the user's Ollama, in its old layout and its current one. Nothing there is changed."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from backends.launch.hub import is_gguf
from backends.protocols.json_fields import at, list_at, parse_json, text_at

_SERVICE_STORE = "/usr/share/ollama/.ollama/models"
_CURRENT, _OLD = "manifests-v2", "manifests"
_PUBLIC_HOSTS = ("ollama.com", "registry.ollama.ai")
"""One registry, under its name in the current layout and in the old one."""
_WORD = r"\w[\w.-]*"
_NAME = re.compile(rf"(((?P<host>{_WORD}(:\d+)?)/)?(?P<owner>{_WORD})/)?(?P<model>{_WORD})(:(?P<tag>{_WORD})?)?")
_ROLLBACK_NAME = re.compile(r"llamacpp:[0-9a-f]{64}")
"""Ollama keeps such a name for a model that it has converted, and leaves it out of its own list."""
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


class StoredModel(Struct, frozen=True):
    name: str
    tag: str
    weights: Path | None = None
    """None where it has no GGUF file on this machine."""
    manifest: bytes = b""
    """That of the GGUF alone, which an Ollama of any age reads."""
    blobs: tuple[Path, ...] = ()


def stored_names() -> list[str]:
    names = set()
    for store in _stores():
        for path in (*store.glob(f"{_CURRENT}/*/*/*/*"), *store.glob(f"{_OLD}/*/*/*/*")):
            host, owner, model, tag = path.parts[-4:]
            name = f"{owner}/{model}:{tag}"
            name = name.removeprefix("library/") if host in _PUBLIC_HOSTS else f"{host.replace('%3A', ':')}/{name}"
            if os.path.exists(path) and not _ROLLBACK_NAME.fullmatch(name):
                names.add(name)
    return sorted(names)


def stored_model(given: str) -> StoredModel | None:
    """None where no store has that name. Raises OSError for a part of the model that cannot be read."""
    if found := _spelled_exactly(given):
        return found
    # Ollama tells no capital letter from a small one.
    spellings = (given.lower(), f"{given.lower()}:latest")
    return next((_spelled_exactly(name) for name in stored_names() if name.lower() in spellings), None)


def _spelled_exactly(given: str) -> StoredModel | None:
    if not (name := _NAME.fullmatch(given)):
        return None
    model, tag = name["model"], name["tag"] or "latest"
    for store in _stores():
        for folder in _registry_folders(name["host"]):
            path = store / folder / (name["owner"] or "library") / model / tag
            # An old Ollama deletes the blobs that the current layout links to, and Ollama then takes the old manifest.
            if os.path.isfile(path):
                return _with_gguf(store, model, tag, path.read_bytes())
    return None


def _stores() -> list[Path]:
    folders = (os.environ.get("OLLAMA_MODELS"), os.path.expanduser("~/.ollama/models"), _SERVICE_STORE)
    return [Path(folder).absolute() for folder in folders if folder]


def _registry_folders(host: str | None) -> list[Path]:
    """Where a registry's manifests may be, in the order in which Ollama looks."""
    if host and host not in _PUBLIC_HOSTS:
        return [Path(_CURRENT, host.replace(":", "%3A")), Path(_OLD, host)]
    current, old = _PUBLIC_HOSTS
    return [Path(_CURRENT, current), Path(_OLD, old), Path(_OLD, current)]


def _with_gguf(store: Path, model: str, tag: str, manifest: bytes) -> StoredModel:
    children = list_at(parse_json(manifest), "manifests")
    for candidate in _local_children(store, children) if children else [manifest]:
        document = parse_json(candidate)
        layers = [*list_at(document, "layers"), at(document, "config")]
        blobs = {blob: text_at(layer, "mediaType") for layer in layers if (blob := _blob(store, layer))}
        weights = next((blob for blob, kind in blobs.items() if kind.endswith(".model")), None)
        if weights is None or (children and not weights.exists()):
            continue
        if is_gguf(weights):
            return StoredModel(model, tag, weights, candidate, tuple(blobs))
    return StoredModel(model, tag)


def _local_children(store: Path, children: list[Any]) -> Iterator[bytes]:
    """The manifests of a list's children. A pull fetches only the child that its machine runs.

    The child for llama.cpp comes first: any other GGUF is in Ollama's own form, which llama-server may refuse.
    """
    for child in sorted(children, key=lambda child: text_at(child, "runner").lower() != "llamacpp"):
        if list_at(child, "layers"):
            yield msgspec.json.encode(child)
        elif (blob := _blob(store, child)) and blob.exists():
            yield blob.read_bytes()


def _blob(store: Path, part: Any) -> Path | None:
    digest = text_at(part, "digest")
    return store / "blobs" / digest.replace(":", "-") if _DIGEST.fullmatch(digest) else None
