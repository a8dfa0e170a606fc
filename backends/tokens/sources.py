"""Makes a tokenizer from what a server or a user gives. Only a name in `from_source` uses the network."""

import os
import re
from pathlib import Path

from backends.tokens import cache, gguf_file, hugging_face
from backends.tokens.byte_pairs import BytePairTable
from backends.tokens.ollama_show import spec_from_show
from backends.tokens.pipeline import Pipeline
from backends.tokens.spec import TokenizerSpec, prepare
from backends.tokens.tokenizer import OTHER_SOURCE, Tokenizer, TokenizerError

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_ENDINGS = (".gguf", ".json", ".model")
_LARGEST_JSON_BYTES = 256 << 20


def from_ollama(show_json: bytes, cache_key: str | None, own_engine: bool = True) -> Tokenizer:
    """`show_json` is the body of /api/show, asked with `verbose: true`."""
    return _built(spec_from_show(show_json, own_engine), cache_key)


def from_cache(cache_key: str) -> Tokenizer | None:
    spec = cache.load(cache_key)
    return None if spec is None else Pipeline(spec)


def from_source(source: str) -> Tokenizer:
    """A GGUF file, a tokenizer.json or its folder, a tiktoken encoding, or a Hugging Face name."""
    path = Path(os.path.expanduser(source))  # pathlib raises on an unknown ~user
    try:
        if source and path.exists():
            return _from_file(path / hugging_face.FILE_NAME if path.is_dir() else path)
        if source in stock_names():
            key = f"tiktoken {source}"
            return from_cache(key) or _built(_download_stock(source), key)
        # A mistyped path is not sent to the hub as a name.
        if _HUB_NAME.fullmatch(source) and not source.lower().endswith(_FILE_ENDINGS):
            return _from_file(hugging_face.download(source))
    except OSError as error:
        raise TokenizerError(f"Cannot read {error.filename or path}: {error.strerror}.", OTHER_SOURCE) from None
    raise TokenizerError(
        f"There is no file, folder or tiktoken encoding named {source!r}.",
        "Give --tokenizer a GGUF file, a tokenizer.json, a Hugging Face name such as owner/model, "
        f"or one of {', '.join(stock_names())}.",
    )


def _from_file(path: Path) -> Tokenizer:
    status = path.stat()
    if not path.is_file():
        raise TokenizerError(f"{path} is not a regular file.", OTHER_SOURCE)
    with path.open("rb") as file:
        is_gguf = file.read(len(gguf_file.MAGIC)) == gguf_file.MAGIC
    if is_gguf:
        key = f"gguf {path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return from_cache(key) or _built(prepare(gguf_file.read_vocabulary(path)), key)
    if status.st_size > _LARGEST_JSON_BYTES:
        raise TokenizerError(f"{path} is no GGUF file, and too large for a tokenizer.json.", OTHER_SOURCE)
    return _proven(hugging_face.JsonTokenizer(path))


def _built(spec: TokenizerSpec, cache_key: str | None) -> Tokenizer:
    tokenizer = _proven(Pipeline(spec))
    if cache_key is not None:
        cache.store(cache_key, spec)
    return tokenizer


def _proven(tokenizer: Tokenizer) -> Tokenizer:
    """A tokenizer that finds nothing in a text would call every prompt intact."""
    if any(tokenizer.count(word) <= tokenizer.count("") for word in ("The", "answer", "42")):
        raise TokenizerError(
            f"The tokenizer ({tokenizer.description}) yields no tokens for ordinary text.", OTHER_SOURCE
        )
    return tokenizer


def stock_names() -> list[str]:
    from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS

    return list(ENCODING_CONSTRUCTORS)


def _download_stock(name: str) -> TokenizerSpec:
    """A recipe and not tiktoken's ready encoding, whose pattern overflows on a long run of spaces."""
    from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS

    try:
        parts = ENCODING_CONSTRUCTORS[name]()
    except (OSError, ValueError) as error:
        raise TokenizerError(
            f"Could not download the tiktoken encoding {name} ({type(error).__name__}).",
            "Check the network, or give --tokenizer a GGUF file or a tokenizer.json.",
        ) from None
    ranks, specials = parts["mergeable_ranks"], parts["special_tokens"]
    return TokenizerSpec(
        f"tiktoken, {name}, {len(ranks) + len(specials):,} tokens",
        BytePairTable(sorted(ranks, key=ranks.__getitem__)),
        (parts["pat_str"],),
        list(specials),
    )
