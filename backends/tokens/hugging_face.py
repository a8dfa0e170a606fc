"""Counts with a tokenizer.json, through the library that servers such as vLLM use for it."""

import json
from pathlib import Path

from backends.system.files import cache_folder
from backends.tokens.tokenizer import OTHER_SOURCE, TokenizerError, well_formed

FILE_NAME = "tokenizer.json"


class JsonTokenizer:
    guessed = False

    def __init__(self, path: Path) -> None:
        import tokenizers

        data = path.read_bytes()
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(data.decode(json.detect_encoding(data)))
        except BaseException as error:
            # The library raises bare Exceptions, and a Rust panic arrives as something that is not even that.
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            raise TokenizerError(
                f"{path} is neither a GGUF file nor a usable {FILE_NAME}", OTHER_SOURCE, f"{error}."
            ) from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        model = self._tokenizer.model
        if isinstance(model, tokenizers.models.BPE):
            # A setting for training, which skips merges at random.
            model.dropout = None
        self.description = f"{FILE_NAME}, {type(model).__name__}, {self._tokenizer.get_vocab_size():,} tokens"

    def count(self, text: str) -> int:
        return len(self._spans(text))

    def offset(self, text: str, tokens: int) -> int:
        if tokens <= 0:
            return 0
        spans = self._spans(text)
        if not any(spans[tokens:]):
            return len(text)
        end = max((span[1] for span in spans[:tokens] if span), default=0)
        # Tokens that share a character each report the whole of it.
        return min(end, next(span[0] for span in spans[tokens:] if span))

    def _spans(self, text: str) -> list[tuple[int, int] | None]:
        """Where each token stands in the text, or None for one that was added."""
        try:
            encoding = self._tokenizer.encode(well_formed(text))
        except Exception as error:
            raise TokenizerError(f"The {FILE_NAME} cannot encode the text", OTHER_SOURCE, f"{error}.") from None
        spans = [
            None if sequence is None else span
            for sequence, span in zip(encoding.sequence_ids, encoding.offsets, strict=True)
        ]
        bos_twice = len(spans) > 1 and not spans[0] and spans[1] and len(set(encoding.ids[:2])) == 1
        return spans[1:] if bos_twice else spans


def download(name: str) -> Path:
    """Falls back on the copy from an earlier run when the hub cannot be reached."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, FILE_NAME, cache_dir=cache_folder() / "vocabularies" / "hub"))
    except Exception as error:
        # The client's errors share no base: they come from HTTP, the disk and its own checks.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise TokenizerError(
            f"{name} is no file or folder here, and Hugging Face gave no {FILE_NAME} for it",
            "Check the name and the network, set HF_TOKEN for a gated model, or give --tokenizer a file.",
            f"{cause}.",
        ) from None
