"""Folds the parts that a watch's requests repeat, so that listing every request's parts grows only with what is new."""

from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from backends.analysis.prompts.token_use import PartUse, parts_of, total
from backends.analysis.run import Run

_SHORTEST = 16


class Stretch(NamedTuple):
    part: PartUse
    """A part that stands for several has the index of the first and the sums of all."""
    parts: int = 1


class Repeats:
    """Remembers the parts that were sent. Give it a watch's runs in order."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()

    def stretches(self, run: Run) -> list[Stretch]:
        """Many messages or tools in a row become one stretch, if they were sent before and share their fate."""
        parts = parts_of(run)
        keys = [_key(run, part) for part in parts]
        repeated = [key in self._seen for key in keys]
        self._seen.update(keys)
        stretches: list[Stretch] = []
        marked = zip(repeated, parts, strict=True)
        for (was_seen, _, _), pairs in groupby(marked, lambda pair: (pair[0], pair[1].kind, pair[1].fate)):
            alike = [part for _, part in pairs]
            if was_seen and len(alike) >= _SHORTEST:
                stretches.append(_folded(alike))
            else:
                stretches.extend(map(Stretch, alike))
        return stretches


def _key(run: Run, part: PartUse) -> tuple[str, int]:
    if part.kind == "message" and part.index is not None:
        message = run.messages[part.index]
        return part.kind, hash((message.role, message.content, message.tool_call_id, part.tool))
    return part.kind, hash(part.tool)


def _folded(parts: list[PartUse]) -> Stretch:
    estimated, images = any(part.estimated for part in parts), sum(part.images for part in parts)
    whole = replace(parts[0], tokens=total(parts), estimated=estimated, images=images, role=None, tool=None)
    return Stretch(whole, len(parts))
