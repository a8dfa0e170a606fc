"""Works out, once for each vocabulary, all that counting needs. The result is what the cache keeps."""

from collections.abc import Mapping

import msgspec

from backends.tokens import byte_pairs, families, sentence_pieces
from backends.tokens.byte_pairs import BytePairTable
from backends.tokens.families import Family
from backends.tokens.sentence_pieces import SentencePieceTable
from backends.tokens.tokenizer import OTHER_SOURCE, TokenizerError, TokenType, Vocabulary

_SPECIAL_TYPES = frozenset({TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED})


class TokenizerSpec(msgspec.Struct):
    description: str
    table: BytePairTable | SentencePieceTable
    passes: tuple[str, ...]
    specials: list[str]
    swallow_space: list[str] = []
    """The special tokens that take the white space after them along."""
    bos: str | None = None
    """The text of the token that is put first, if one is."""
    adds_eos: bool = False
    space: str = " "
    """How the vocabulary spells a space."""
    space_prefix: bool = False
    """Whether a space is put before the text, and after each special token."""
    guessed: bool = False
    """The family is unknown, so `passes` may be wrong."""


def prepare(vocabulary: Vocabulary, rules: Mapping[str, Family] = families.FAMILIES) -> TokenizerSpec:
    if not vocabulary.model:
        raise TokenizerError("The model's metadata holds no vocabulary.", OTHER_SOURCE)
    if vocabulary.model not in ("gpt2", "llama", "gemma4"):
        raise TokenizerError(
            f"A GGUF vocabulary of the type {vocabulary.model!r} is not supported.",
            "Give --tokenizer the model's tokenizer.json or its Hugging Face name.",
        )
    tokens = vocabulary.tokens
    if not tokens:
        raise _faulty("has no list of tokens")
    if vocabulary.model == "gpt2":
        spec = _byte_level(vocabulary, tokens, rules)
    elif vocabulary.model == "llama":
        spec = _by_scores(vocabulary, tokens)
    else:
        spec = _gemma4(vocabulary, tokens)
    spec.description += f", {len(tokens):,} tokens"
    spec.adds_eos = bool(vocabulary.add_eos_token)
    if any(name in (vocabulary.name or "").lower() for name in families.PHI3_NAMES):
        spec.swallow_space = [token for token in spec.specials if token not in families.PHI3_KEEPS_SPACE]
    return spec


def _byte_level(vocabulary: Vocabulary, tokens: list[str], rules: Mapping[str, Family]) -> TokenizerSpec:
    pre = vocabulary.pre or "default"
    family = rules.get(pre, families.GUESS)
    merges, known = _merges(vocabulary), set(tokens)
    if byte_pairs.SPACE not in known:
        raise _faulty("is marked as byte-level BPE but has no token for a space")
    return TokenizerSpec(
        f"byte-level BPE, {pre}" + ("" if pre in rules else " (unknown, so its splitting rule is a guess)"),
        byte_pairs.byte_pair_table(known, merges, family.whole_pieces),
        family.passes,
        _specials(vocabulary, tokens),
        bos=_bos(vocabulary, 11) if _stated(vocabulary.add_bos_token, family.adds_bos) else None,
        guessed=pre not in rules,
    )


def _by_scores(vocabulary: Vocabulary, tokens: list[str]) -> TokenizerSpec:
    if not vocabulary.scores or len(vocabulary.scores) != len(tokens):
        raise _faulty("does not have a score for each token")
    return TokenizerSpec(
        "SentencePiece",
        sentence_pieces.table_from_scores(tokens, vocabulary.scores),
        (sentence_pieces.word_pattern(tokens),),
        _specials(vocabulary, tokens),
        bos=_bos(vocabulary, 1) if _stated(vocabulary.add_bos_token, True) else None,
        space=sentence_pieces.SPACE,
        space_prefix=_stated(vocabulary.add_space_prefix, True),
    )


def _gemma4(vocabulary: Vocabulary, tokens: list[str]) -> TokenizerSpec:
    table = sentence_pieces.table_from_merges(set(tokens), _merges(vocabulary))
    return TokenizerSpec(
        "Gemma 4 BPE",
        table,
        (r"\n+", sentence_pieces.word_pattern(tokens + table.strays)),
        _specials(vocabulary, tokens),
        # Servers add it even though some files say not to.
        bos=_bos(vocabulary, None),
        space=sentence_pieces.SPACE,
    )


def _specials(vocabulary: Vocabulary, tokens: list[str]) -> list[str]:
    # As in llama.cpp, a vocabulary without types has only normal tokens.
    types = vocabulary.token_type or [1] * len(tokens)
    if len(types) != len(tokens):
        raise _faulty("does not have a type for each token")
    specials = {
        token
        for token, kind in zip(tokens, types, strict=True)
        if token and (kind in _SPECIAL_TYPES or token in families.ALWAYS_SPECIAL)
    }
    if "<|tool_response>" in specials:
        # Gemma 4 has this as an HTML tag, and llama.cpp tells the two uses apart by that other token.
        specials.discard("</s>")
    return sorted(specials)


def _merges(vocabulary: Vocabulary) -> list[str]:
    if not vocabulary.merges:
        raise _faulty("has no list of merges")
    return vocabulary.merges


def _bos(vocabulary: Vocabulary, usual_id: int | None) -> str:
    bos = vocabulary.token(usual_id if vocabulary.bos_token_id is None else vocabulary.bos_token_id)
    if not bos:
        raise _faulty("asks for a BOS token that it does not hold")
    # The usual id may point at a plain character, which must not pass for a BOS at the start of a prompt.
    return "" if len(bos) == 1 else bos


def _stated(flag: bool | None, default: bool) -> bool:
    return default if flag is None else flag


def _faulty(fault: str) -> TokenizerError:
    return TokenizerError(f"The model's vocabulary {fault}.", OTHER_SOURCE)
