"""Reads the metadata and the table of tensors at the head of a GGUF file, and tells two files apart by samples.

The `gguf` package would do, but it makes an array object of every string, which is slow at this size.
"""

import hashlib
import mmap
import re
import struct
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import msgspec

from backends.model.errors import LlmduelError
from backends.model.setup import Setup, SetupKey, Weights
from backends.model.shape import TYPE_NAMES, Tensor, TensorTable
from backends.tokens.tokenizer import METADATA_KEYS, TokenizerError, Vocabulary

_KEYS = ("general.file_type", "general.architecture", ".block_count")
_SAMPLES, _SAMPLE_BYTES = 16, 4096
# llama.cpp's numbers for `general.file_type`.
_QUANTISATIONS = dict(enumerate(("F32", "F16", "Q4_0", "Q4_1"))) | {
    **dict(enumerate(("Q8_0", "Q5_0", "Q5_1", "Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M"), 7)),
    **dict(enumerate(("Q5_K_S", "Q5_K_M", "Q6_K", "IQ2_XXS", "IQ2_XS", "Q2_K_S", "IQ3_XS", "IQ3_XXS"), 16)),
    **dict(enumerate(("IQ1_S", "IQ4_NL", "IQ3_S", "IQ3_M", "IQ2_S", "IQ2_M", "IQ4_XS", "IQ1_M", "BF16"), 24)),
    **dict(enumerate(("TQ1_0", "TQ2_0", "MXFP4"), 36)),
}
MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_FIRST_OF_SEVERAL = re.compile(r"(.*)-00001-of-(\d{5})\.gguf")
_MOST_DIMENSIONS = 8
_T = TypeVar("_T")


def weights_setup(path: Path) -> Setup:
    """Empty where the file is not a GGUF that can be read."""
    try:
        status = path.stat()
        return _setup(path, status.st_size, status.st_mtime_ns) if path.is_file() else {}
    except (OSError, ValueError, LlmduelError):
        return {}


@lru_cache(8)
def _setup(path: Path, size: int, modified_ns: int) -> Setup:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return {}
        for sample in range(_SAMPLES):
            file.seek(size * sample // _SAMPLES)
            digest.update(file.read(_SAMPLE_BYTES))
    setup: Setup = {SetupKey.WEIGHTS: Weights(round(size / 1e6), digest.hexdigest()[:6])}
    metadata = read_metadata(path, lambda key: key.endswith(_KEYS))
    if isinstance(kind := metadata.get("general.file_type"), int):
        setup[SetupKey.QUANTISATION] = _QUANTISATIONS.get(kind, f"type {kind}")
    if isinstance(layers := metadata.get(f"{metadata.get('general.architecture')}.block_count"), int) and layers > 0:
        setup[SetupKey.LAYERS] = layers
    return setup


def read_vocabulary(path: Path) -> Vocabulary:
    try:
        return msgspec.convert(read_metadata(path, METADATA_KEYS.__contains__), Vocabulary)
    except msgspec.ValidationError as error:
        raise _unusable(path, str(error)) from None


def read_metadata(path: Path, wanted: Callable[[str], bool]) -> dict[str, object]:
    return _read(path, lambda reader: reader.metadata(wanted))


def read_layout(path: Path) -> tuple[str, list[str]]:
    """The file's architecture, and the names of all its keys and tensors."""
    table = _read(path, lambda reader: reader.table(lambda key: True))
    names = [*table.metadata, *(tensor.name for tensor in table.tensors)]
    return str(table.metadata.get("general.architecture")), names


def read_tensors(path: Path) -> TensorTable | None:
    """With those of the other files of a split model. None where a file is not a GGUF that can be read."""
    try:
        status = path.stat()
        return _tensors(path, status.st_size, status.st_mtime_ns) if path.is_file() else None
    except (OSError, ValueError, LlmduelError):
        return None


@lru_cache(8)
def _tensors(path: Path, size: int, modified_ns: int) -> TensorTable:
    paths = [path]
    if split := _FIRST_OF_SEVERAL.fullmatch(path.name):
        stem, files = split.groups()
        paths += [path.with_name(f"{stem}-{number:05}-of-{files}.gguf") for number in range(2, int(files) + 1)]
    tables = [_read(each, lambda reader: reader.table(lambda key: not key.startswith("tokenizer."))) for each in paths]
    return TensorTable(tables[0].metadata, tuple(tensor for table in tables for tensor in table.tensors))


def _read(path: Path, part: "Callable[[_Reader], _T]") -> _T:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return part(_Reader(data))
        except (struct.error, OverflowError):
            fault = "its metadata is incomplete"
        except ValueError as error:
            fault = str(error)
    raise _unusable(path, fault)


def _unusable(path: Path, fault: str) -> TokenizerError:
    return TokenizerError(f"{path} is not a usable GGUF file", "Download or convert the model again.", f"{fault}.")


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._at = len(MAGIC)
        # The version is a small number, so its first byte is zero only in a big-endian file.
        self._order = ">" if data[self._at : self._at + 1] == b"\0" else "<"
        self._tensors = 0

    def metadata(self, wanted: Callable[[str], bool]) -> dict[str, object]:
        version, self._tensors, entries = self._unpack("IQQ")
        if version not in (2, 3):
            raise ValueError(f"it is of version {version}, and only 2 and 3 are known")
        found: dict[str, object] = {}
        for _ in range(entries):
            (key,), (kind,) = self._strings(1), self._unpack("I")
            if kind == _ARRAY:
                value: object = self._values(*self._unpack("IQ"))
            else:
                (value,) = self._values(kind, 1)
            if wanted(key):
                found[key] = value
        return found

    def table(self, wanted: Callable[[str], bool]) -> TensorTable:
        metadata = self.metadata(wanted)
        tensors = []
        for _ in range(self._tensors):
            (name,), (dimensions,) = self._strings(1), self._unpack("I")
            if dimensions > _MOST_DIMENSIONS:
                raise struct.error
            *shape, kind, _offset = self._unpack(f"{dimensions}QIQ")
            tensors.append(Tensor(name, TYPE_NAMES.get(kind, f"type {kind}"), tuple(shape)))
        return TensorTable(metadata, tuple(tensors))

    def _values(self, kind: int, count: int) -> list[str] | list[int]:
        if count > len(self._data) - self._at:
            raise struct.error
        if kind == _STRING:
            return self._strings(count)
        if kind not in _NUMBERS:
            raise ValueError(f"it holds a value of the unknown type {kind}")
        return list(self._unpack(f"{count}{_NUMBERS[kind]}"))

    def _unpack(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(self._order + layout, self._data, self._at)
        self._at += struct.calcsize(self._order + layout)
        return values

    def _strings(self, count: int) -> list[str]:
        data, at, size = self._data, self._at, len(self._data)
        read_length = struct.Struct(f"{self._order}Q").unpack_from
        strings = []
        for _ in range(count):
            start = at + 8
            at = start + read_length(data, at)[0]
            # A damaged length must not pull gigabytes of tensors into memory.
            if at > size or at - start > 1 << 26:
                raise struct.error
            try:
                strings.append(data[start:at].decode())
            except UnicodeDecodeError:
                # No text can match such a token, but it has to keep its place in the list.
                strings.append("")
        self._at = at
        return strings
