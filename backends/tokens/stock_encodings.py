"""tiktoken's own encodings, such as cl100k_base. tiktoken downloads each on first use."""

from backends.tokens.byte_pairs import BytePairTable
from backends.tokens.recipe import Recipe
from backends.tokens.tokenizer import TokenizerError


def names() -> list[str]:
    from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS

    return list(ENCODING_CONSTRUCTORS)


def download(name: str) -> Recipe:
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
    return Recipe(
        f"tiktoken, {name}, {len(ranks) + len(specials):,} tokens",
        BytePairTable(sorted(ranks, key=ranks.__getitem__)),
        (parts["pat_str"],),
        list(specials),
    )
