"""Turns a line of a format 1 recording into today's event.

Format 1 kept sentences where there are now enums and numbers. This is the only place that reads them.
"""

import re
from typing import Any

import msgspec

from backends.model.events import AnyEvent
from backends.model.setup import SetupKey, setup_value

_SETUP_KEYS = {
    "micro-batch": SetupKey.UBATCH,
    "offload to the CPU": SetupKey.CPU_MOE,
    "weights' digest": SetupKey.WEIGHTS_DIGEST,
}


def from_format_1(line: bytes) -> AnyEvent:
    """Raises ValueError for a damaged line."""
    event = msgspec.json.decode(line)
    match event:
        case {"event": "setup_seen", "traits": dict(traits)}:
            event["setup"] = dict(_setup_entry(name, str(text)) for name, text in traits.items())
    migrated: AnyEvent = msgspec.convert(event, AnyEvent)
    return migrated


def _setup_entry(name: str, text: str) -> tuple[str, Any]:
    key = _SETUP_KEYS.get(name) or name.lower().replace(" ", "_")
    if key == SetupKey.WEIGHTS and (weights := re.fullmatch(r"([\d,]+) MB, id (\w+)", text)):
        return key, {"megabytes": int(weights[1].replace(",", "")), "id": weights[2]}
    if key == SetupKey.WEIGHTS_DIGEST:
        return key, text
    return key, None if text == "default" else setup_value(text.replace(",", "") if key == "parameters" else text)
