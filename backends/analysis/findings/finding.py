from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from backends.analysis.state import Duel
from backends.events import Side


@dataclass(frozen=True)
class Finding:
    """What was seen and why it matters, then what to try."""

    code: str
    side: Side | None
    severity: Literal["note", "warning"]
    message: str
    advice: str


Rule = Callable[[Duel], Iterator[Finding]]
