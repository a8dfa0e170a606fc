"""A recording on disk: a header line with the format's version, then one JSON line for each event."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from backends.model import events
from backends.system.files import data_folder

FORMAT = 4


def recordings_folder() -> Path:
    return data_folder() / "recordings"


class Header(msgspec.Struct):
    format: int
    llmduel: str = ""


class ImageStored(msgspec.Struct, tag_field="event", tag="image_stored"):
    """A line that is no event. The prompts that follow have its name in place of the image's data."""

    name: str
    data: str


def with_image_data(event: events.PromptAdded, change: Callable[[str], str]) -> events.PromptAdded:
    messages = (
        replace(message, images=tuple(replace(each, data=each.data and change(each.data)) for each in message.images))
        for message in event.content.messages
    )
    return replace(event, content=event.content.with_messages(messages))
