"""Makes a tokenizer from what a server or a user gives. Only a name in `from_source` uses the network."""

import os
import re
from pathlib import Path

import msgspec

from backends.tokens import cache, gguf_file, hugging_face
from backends.tokens.byte_pairs import BytePairTable
from backends.tokens.families import FAMILIES, MAKERS_FAMILIES
from backends.tokens.pipeline import Pipeline
from backends.tokens.spec import TokenizerSpec, prepare
from backends.tokens.tokenizer import OTHER_SOURCE, Tokenizer, TokenizerError, Vocabulary
from backends.tokens.word_pieces import WordPieces

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_ENDINGS = (".gguf", ".json", ".model")
_LARGEST_JSON_BYTES = 256 << 20
# Ollama corrects a vocabulary as it loads the model. Each table is by `general.architecture`.
_FORCED_PRE = {"gptoss": "gpt-4o", "lfm2": "lfm2", "glm4moelite": "glm4", "glmocr": "chatglm-bpe"}
_PRE_FOR_DEFAULT = {"mistral3": "tekken", "llama4": "gpt-4o", "gpt-oss": "gpt-4o"}
_FORCED_MODEL = {"gemma4": "gemma4", "gemma3n": "llama"}
# Engines differ on the space, and a count that is too low raises no false alarm.
_NO_SPACE_PREFIX = ("gemma3", "gemma3n")
# Ollama's own engine splits these as their makers do, which llama.cpp only approximates.
_MAKERS_RULE = ("gptoss", "gpt-oss", "mistral3", "llama4")
_LLAMA3_MARK = (128009, "<|eot_id|>")


class _Show(msgspec.Struct):
    model_info: Vocabulary | None = None


def from_ollama(show_json: bytes, cache_key: str | None, own_engine: bool = True) -> Tokenizer:
    """`show_json` is the body of /api/show, asked with `verbose: true`.

    `own_engine` is for a release that does not run every model on llama.cpp.
    """
    try:
        vocabulary = msgspec.json.decode(show_json, type=_Show).model_info
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TokenizerError("Ollama's description of the model is unreadable", OTHER_SOURCE, f"{error}.") from None
    if vocabulary is None or not vocabulary.tokens:
        raise TokenizerError("Ollama gave no vocabulary, as happens with cloud and MLX models.", OTHER_SOURCE)
    if vocabulary.model == "bert":
        return WordPieces(vocabulary.tokens)
    _correct_as_ollama_does(vocabulary)
    by_makers = own_engine and vocabulary.architecture in _MAKERS_RULE
    return _built(prepare(vocabulary, FAMILIES | MAKERS_FAMILIES if by_makers else FAMILIES), cache_key)


def _correct_as_ollama_does(vocabulary: Vocabulary) -> None:
    architecture = vocabulary.architecture or ""
    vocabulary.model = _FORCED_MODEL.get(architecture, vocabulary.model)
    vocabulary.pre = _FORCED_PRE.get(architecture, vocabulary.pre)
    if vocabulary.pre in (None, "", "default"):
        is_llama3 = architecture == "llama" and vocabulary.token(_LLAMA3_MARK[0]) == _LLAMA3_MARK[1]
        vocabulary.pre = "llama-bpe" if is_llama3 else _PRE_FOR_DEFAULT.get(architecture)
    if architecture in _NO_SPACE_PREFIX and vocabulary.add_space_prefix is None:
        vocabulary.add_space_prefix = False
    if architecture == "phi3" and vocabulary.model == "llama" and not (vocabulary.name or vocabulary.basename):
        # Ollama withholds the name by which llama.cpp knows Phi-3. Converters that write a base name
        # spell that name "Phi 3", which llama.cpp does not recognise; the older ones wrote "Phi3".
        vocabulary.name = "Phi3"


def from_cache(cache_key: str) -> Tokenizer | None:
    spec = cache.load(cache_key)
    return None if spec is None else Pipeline(spec)


def from_source(source: str) -> Tokenizer:
    """A GGUF file, a tokenizer.json or its folder, a tiktoken encoding, or a Hugging Face name."""
    path = Path(os.path.expanduser(source))  # pathlib raises on an unknown ~user
    try:
        if source and path.exists():
            return _from_file(path / hugging_face.FILE_NAME if path.is_dir() else path)
        if source in tiktoken_names():
            key = f"tiktoken {source}"
            return from_cache(key) or _built(_download_tiktoken(source), key)
        # A mistyped path is not sent to the hub as a name.
        if _HUB_NAME.fullmatch(source) and not source.lower().endswith(_FILE_ENDINGS):
            return _from_file(hugging_face.download(source))
    except OSError as error:
        raise TokenizerError(f"Cannot read {error.filename or path}: {error.strerror}.", OTHER_SOURCE) from None
    raise TokenizerError(
        f"There is no file, folder or tiktoken encoding named {source!r}.",
        "Give --tokenizer a GGUF file, a tokenizer.json, a Hugging Face name such as owner/model, "
        f"or one of {', '.join(tiktoken_names())}.",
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
    return _checked(hugging_face.JsonTokenizer(path))


def _built(spec: TokenizerSpec, cache_key: str | None) -> Tokenizer:
    tokenizer = _checked(Pipeline(spec))
    if cache_key is not None:
        cache.store(cache_key, spec)
    return tokenizer


def _checked(tokenizer: Tokenizer) -> Tokenizer:
    """A tokenizer that finds nothing in a text would call every prompt intact."""
    if any(tokenizer.count(word) <= tokenizer.count("") for word in ("The", "answer", "42")):
        raise TokenizerError(
            f"The tokenizer ({tokenizer.description}) yields no tokens for ordinary text.", OTHER_SOURCE
        )
    return tokenizer


def tiktoken_names() -> list[str]:
    from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS

    return list(ENCODING_CONSTRUCTORS)


def _download_tiktoken(name: str) -> TokenizerSpec:
    """A spec and not tiktoken's ready encoding, whose pattern overflows on a long run of spaces."""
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
