"""Keeps prepared vocabularies on disk. An entry is a digest and then a spec in MessagePack."""

import hashlib
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from backends.system.files import cache_folder
from backends.tokens.spec import TokenizerSpec

_DIGEST_SIZE = hashlib.sha256().digest_size


def load(key: str) -> TokenizerSpec | None:
    try:
        entry = memoryview(_path(key).read_bytes())
        digest, body = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
        return msgspec.msgpack.decode(body, type=TokenizerSpec) if digest == _digest(body) else None
    except OSError:
        return None


def store(key: str, spec: TokenizerSpec) -> None:
    body, path = msgspec.msgpack.encode(spec), _path(key)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(_digest(body) + body)
            draft.replace(path)


def _path(key: str) -> Path:
    return cache_folder() / "vocabularies" / hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()


def _digest(body: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(_layout())
    digest.update(body)
    return digest.digest()


@cache
def _layout() -> bytes:
    """This package's own code, so that no entry outlives a change to the format or to a family's rule."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()
