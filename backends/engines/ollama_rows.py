"""Reads Ollama's lists of models, in which a model has a row for each runner, and may run on another host."""

import re
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct, ValidationError, convert

from backends.model.shape import Tensor, TensorTable
from backends.protocols.json_fields import at, list_at, text_at

_CLOUD_HOST = "ollama.com"
_CLOUD_TAG = re.compile(r":([^:/]*-)?cloud$", re.IGNORECASE)
"""Ollama forwards a request for such a name whether or not it lists the model."""
_LEFT_UNSAID = re.compile(r"^(registry\.ollama\.ai/)?(library/)?|:local$")
"""Ollama takes these parts of a name, and lists the model without them."""


class Children(Struct, frozen=True):
    """The builds that a model has for Ollama's runners, and the one that a side's requests get."""

    runners: tuple[str, ...] = ()
    """Empty where the server names none."""
    chosen: str | None = None
    """None where the server does not say."""

    def row_in(self, rows: list[Any]) -> Any:
        """The chosen child's row among those of its model, or None."""
        if len(self.runners) > 1:
            rows = [row for row in rows if runner_of(row) == self.chosen]
        return rows[0] if rows else None


def children_of(listed: list[Any], shown: Any) -> Children:
    """From a model's rows in /api/tags, and what /api/show answered with the side's `runner`."""
    manifests = list_at(shown, "manifests")
    runners = tuple(sorted(runners_in([*listed, *manifests, shown])))
    selected = runners_in([manifest for manifest in manifests if at(manifest, "selected") is True])
    candidates = selected or runners_in([shown]) or set(runners)
    return Children(runners, candidates.pop() if len(candidates) == 1 else None)


def rows_of(model: str, rows: list[Any]) -> list[Any]:
    name = _LEFT_UNSAID.sub("", model.lower())
    return [row for row in rows if text_at(row, "name").lower() in (name, f"{name}:latest")]


def split_folder(row: Any) -> str | None:
    """How the name of the folder begins in which Ollama links a model's files, if it has several."""
    digest = text_at(row, "digest")
    return f".ollama-split-{digest[:12]}-" if digest else None


def tensor_table(shown: Any) -> TensorTable | None:
    """From what /api/show answered. Old releases list no tensors."""
    try:
        tensors = convert(at(shown, "tensors"), tuple[Tensor, ...])
        return TensorTable(convert(at(shown, "model_info"), dict[str, object]), tensors) if tensors else None
    except ValidationError:
        return None


def runner_name(text: str) -> str:
    """One spelling for llamacpp and llama.cpp, and for mlx and mlxrunner."""
    return re.sub(r"[\W_]|(?<=.)runner$", "", text.lower())


def runner_of(row: Any) -> str:
    return runner_name(text_at(row, "runner") or text_at(row, "details", "runner"))


def runners_in(rows: list[Any]) -> set[str]:
    return {runner for row in rows if (runner := runner_of(row))}


def remote_host(model: str, rows: list[Any]) -> str | None:
    """The host that Ollama forwards this model's requests to. None for a model that it runs itself."""
    for row in rows:
        if url := text_at(row, "remote_host"):
            return _host_of(url)
    return _CLOUD_HOST if _CLOUD_TAG.search(model) else None


def _host_of(url: str) -> str:
    try:
        host = urlsplit(url if "//" in url else f"//{url}").hostname
    except ValueError:
        host = None
    return host or "another host"
