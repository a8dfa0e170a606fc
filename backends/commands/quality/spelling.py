"""A reply's logprobs in one spelling, so that the lists of two servers can be matched token by token."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from backends.analysis.run import Run
from backends.model.observations import Position
from backends.protocols.logprobs import LOST

_REMEMBERED = 2**12
"""The screen asks for the grades again after each reply."""
_NUMBERED = re.compile(rb"token_id:\d+")
_SPECIAL = re.compile(rb"(<[^<>\s]{2,60}>|\[[^\[\]\s]{2,60}\])?")
_BYTE_TOKEN = re.compile(rb"<0x([0-9A-Fa-f]{2})>")
_ESCAPED = re.compile(rb"(?:bytes:)?( ?(?:\\x[89a-f][0-9a-f])+)")
_SENTENCEPIECE_SPACE = "▁".encode()
_BYTE_LEVEL_SPACES = ("Ġ".encode(), "Ċ".encode())
_PRINTABLE = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
_UNPRINTABLE = [byte for byte in range(0x100) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(0x100 + n): byte for n, byte in enumerate(_UNPRINTABLE)}
"""A byte-level vocabulary writes each byte as one printable character."""


def is_named(token: bytes) -> bool:
    """Whether a token has its text. llama-server leaves a special one empty; Ollama loses part of a character."""
    return bool(token) and LOST not in token


def is_special(token: bytes) -> bool:
    """Whether a token looks like one that can end a reply: empty, or a tag such as `</s>`."""
    return _SPECIAL.fullmatch(token) is not None


def is_numbered(token: bytes) -> bool:
    """Whether a token is given as `token_id:N`, with no text."""
    return _NUMBERED.fullmatch(token) is not None


def numbers_tokens(run: Run) -> bool:
    return any(is_numbered(token) for position in run.positions[:1] for token in position.top)


def spelled(positions: Sequence[Position]) -> bytes:
    return b"".join(position.token for position in positions)


def squeezed(text: bytes) -> bytes:
    """The text without white space, which servers trim in different places."""
    return b"".join(text.split())


def output_bytes(run: Run) -> bytes:
    return (run.reasoning + run.text).encode(errors="replace")


def steps_of(run: Run) -> tuple[Position, ...]:
    """A reply as llama-server gives it: tokens are plain bytes, and those of one character are one step.

    Such a step has the list of its last token, or none where the server lost the bytes of the others.
    """
    return _steps(run.positions, output_bytes(run))


def drops_spaces(run: Run) -> bool:
    """Whether the server decodes each token alone, which in SentencePiece takes off the space before it."""
    steps = steps_of(run)
    if numbers_tokens(run) or spelled(steps).count(b" ") >= run.text.strip().count(" "):
        return False
    return not any(map(starts_with_space, steps))


def starts_with_space(position: Position) -> bool:
    """Whether any word in the list has a space before it."""
    return any(token.startswith(b" ") and token.strip() for token in position.top)


def without_spaces(position: Position) -> Position:
    return _respelled(position, lambda token: token.removeprefix(b" "))


@lru_cache(_REMEMBERED)
def _steps(positions: tuple[Position, ...], text: bytes) -> tuple[Position, ...]:
    plain = _plain_spelling(positions, text)
    steps: list[Position] = []
    begun = b""
    for given in positions:
        position = _respelled(given, plain)
        if position.top and is_numbered(position.top[0]) and not is_numbered(position.token):
            position = Position(position.top[0], position.top, position.logprobs)
        begun += position.token
        if not _ends_inside_a_character(begun):
            _add_step(steps, Position(begun, position.top, position.logprobs), text)
            begun = b""
    return tuple(steps)


def _add_step(steps: list[Position], step: Position, text: bytes) -> None:
    """A character takes the place of the unnamed tokens just before it, if the text shows that they were its parts."""
    named = len(steps)
    while named and not step.token.isascii() and not is_named(steps[named - 1].token):
        named -= 1
    if named < len(steps) and is_named(step.token) and (spelled(steps[:named]) + step.token).strip() in text:
        steps[named:] = [Position(step.token, (), ())]
    else:
        steps.append(step)


def _ends_inside_a_character(token: bytes) -> bool:
    try:
        token.decode()
    except UnicodeDecodeError as error:
        return error.reason == "unexpected end of data"
    return False


def _respelled(position: Position, plain: Callable[[bytes], bytes]) -> Position:
    return Position(plain(position.token), tuple(map(plain, position.top)), position.logprobs)


def _plain_spelling(positions: Sequence[Position], text: bytes) -> Callable[[bytes], bytes]:
    """The function that turns this reply's tokens into plain bytes.

    Some servers give the vocabulary's own pieces, which have a mark for a space. One in the text is no such mark.
    """
    listed = [token for position in positions for token in position.top]
    marks_in_text = any(mark in text for mark in (_SENTENCEPIECE_SPACE, *_BYTE_LEVEL_SPACES))
    if marks_in_text or any(token.startswith(b" ") for token in listed):
        return _from_text
    if any(token.startswith(_SENTENCEPIECE_SPACE) for token in listed):
        return _from_sentencepiece
    if any(token.startswith(_BYTE_LEVEL_SPACES) for token in listed):
        return _from_byte_level
    # A language that is written without spaces may have no mark in any list.
    if not text.isascii() and b"".join(_from_byte_level(each.token) for each in positions).startswith(text):
        return _from_byte_level
    return _from_text


def _from_text(token: bytes) -> bytes:
    """A token's bytes, where part of a character may be written `<0xE2>`, `\\xe2` or `bytes:\\xe2`."""
    if found := _BYTE_TOKEN.fullmatch(token):
        return bytes([int(found[1], 16)])
    if found := _ESCAPED.fullmatch(token):
        return found[1].decode("unicode_escape").encode("latin-1")
    return token


def _from_sentencepiece(token: bytes) -> bytes:
    return token if is_special(_from_text(token)) else _from_text(token).replace(_SENTENCEPIECE_SPACE, b" ")


def _from_byte_level(token: bytes) -> bytes:
    """A byte-level token's bytes. An added token, such as a special one, may have other characters, and stays."""
    piece = token.decode(errors="replace")
    if all(character in _BYTE_OF for character in piece):
        return bytes(_BYTE_OF[character] for character in piece)
    return token
