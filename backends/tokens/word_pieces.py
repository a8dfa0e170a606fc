"""Counts with BERT's WordPiece vocabulary, as a GGUF file holds it. Many embedding models have one."""

from backends.tokens.tokenizer import well_formed

_WORD_START = "▁"
_UNKNOWN = "[UNK]"
_ADDED_TOKENS = 2
"""[CLS] and [SEP]."""


class WordPieces:
    guessed = True
    """GGUF does not say how text is normalised, and servers differ on accents and symbols."""

    def __init__(self, tokens: list[str]) -> None:
        import tokenizers

        pieces = {_UNKNOWN: len(tokens)} | {_as_bert_spells(token): number for number, token in enumerate(tokens)}
        self._tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(pieces, unk_token=_UNKNOWN))
        self._tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase="The" not in pieces)
        self._tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self.description = f"WordPiece, {len(tokens):,} tokens"

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(well_formed(text))) + _ADDED_TOKENS

    def offset(self, text: str, tokens: int) -> int:
        ends: list[int] = [end for _, end in self._tokenizer.encode(well_formed(text)).offsets]
        pieces = tokens - 1
        if pieces <= 0:
            return 0
        return ends[pieces - 1] if pieces < len(ends) else len(text)


def _as_bert_spells(token: str) -> str:
    """GGUF marks the pieces that start a word, and BERT marks the others."""
    if token.startswith("[") and token.endswith("]"):
        return token
    return token.removeprefix(_WORD_START) if token.startswith(_WORD_START) else f"##{token}"
