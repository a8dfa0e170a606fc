"""The shapes in which an engine's row says where the engine tells of itself, its model and a prompt."""

from dataclasses import dataclass

from backends.protocols.json_fields import EACH, JsonPath

LISTING = "/v1/models"


@dataclass(frozen=True)
class Field:
    route: str
    path: JsonPath


@dataclass(frozen=True)
class Signature:
    """Something in the answer to a GET that tells one engine from another."""

    route: str
    path: JsonPath = ()
    """Without one, the pattern is for the body, whatever the status."""
    pattern: str | None = None
    """For the whole text, which is empty where there is none. Without a pattern, any value will do."""
    header: str | None = None
    """Read in place of the path."""


def owned_by(pattern: str) -> Signature:
    return Signature(LISTING, ("data", 0, "owned_by"), pattern)


@dataclass(frozen=True)
class ModelRoute:
    """A route that tells of models without loading one. The paths after `entries` start at one model's entry."""

    route: str
    entries: JsonPath | None = ("data", EACH)
    """None where the whole page is about the one model that the server holds, which answers to any name."""
    name: JsonPath = ("id",)
    context_length: JsonPath | None = None
    trained: JsonPath | None = None
    loaded: JsonPath | None = None
    posted: bool = False
    """It is the answer to a request to tokenize."""
    only_context: bool = False
    """It is not asked for once the context length is known."""
    reserved: int = 0
    """By how many tokens the figure at `context_length` is under the context length."""


@dataclass(frozen=True)
class CountRoute:
    route: str
    result: str
    api: str = "openai"
    """Whose request it takes."""
    prompt_key: str | None = None
    """Where it wants the messages or the raw text, if not where that request has them."""
    flaw: str = ""
    """Why its count of messages is a few tokens from what the model reads."""
