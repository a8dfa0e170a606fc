"""How each family of models splits text into pieces before merging, and its other habits.

The rules are llama.cpp's, also where they depart from the model's makers': the server does the counting.
"""

from typing import NamedTuple


class Family(NamedTuple):
    passes: tuple[str, ...]
    """Each splits the pieces of the pass before. Text that a pass does not match stays a piece."""
    whole_pieces: bool = False
    """A piece that is itself a token is used as it is, even if no merges lead to it."""
    adds_bos: bool = False
    """Holds where the metadata does not say."""


_SUFFIX = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'(?:[stmd]|[rv]e|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_BLOOM = r" ?[^\s()|.,!?…。，、।۔،]+"
_DIGIT = r"\p{N}"
_THREE_DIGITS = r"\p{N}{1,3}"


def _plain_words(digits: str, letters: str = r"\p{L}") -> tuple[str]:
    return (rf"{_SUFFIX}|{_LEAD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}",)


def _cased_words(upper: str, lower: str, digits: str, ending: str = "") -> tuple[str]:
    words = f"{_LEAD}{upper}*{lower}+{ending}|{_LEAD}{upper}+{lower}*{ending}"
    return (rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",)


# llama.cpp knows the case of ASCII letters only, and ends a word at a combining mark.
_ASCII_CASE = (r"[^\P{L}a-z]", r"[^\P{L}A-Z]")
_UNICODE_CASE = (r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]")

# It also reads every space outside ASCII as a vertical tab, so no range of characters holds one.
_DEEPSEEK_CJK = r"[[\u0800-\u9fa5\uac00-\ud7ff]--\s]+"
# Its list of ASCII symbols leaves out the tilde.
_DEEPSEEK_SIGN = r"[[\p{P}\p{S}]--~]"
_DEEPSEEK_V3 = (
    _THREE_DIGITS,
    r"[\u4e00-\u9fa5\u3040-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+"
    r"|(?:~|[^\r\n\p{L}\p{P}\p{S}])?[\p{L}\p{M}]+"
    rf"| ?{_DEEPSEEK_SIGN}+[\r\n]*|{_SPACES}",
)
_DEEPSEEK_LLM = (
    r"[\r\n]",
    r"\s?[\p{Lu}\p{Ll}\p{Lt}]+",
    r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3001\u3002]+",
    # Without the look behind, a long run of spaces is scanned again from each of them.
    r"(?<!\s)\s++\Z",
    _DEEPSEEK_CJK,
    r"\p{N}+",
)

_NAMES = {
    "default": Family((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
    "falcon": Family((r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}")),
    "gpt-2 phi-2 mpt olmo jais exaone4 trillion granite-docling gigachat a.x-4.0 mellum modern-bert roberta-bpe "
    "jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code": Family((_GPT2,)),
    "smollm starcoder refact command-r codeshell exaone minerva-7b": Family((_DIGIT, _GPT2)),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2 pixtral midm-2.0 jina-v5-nano": Family(
        _plain_words(_THREE_DIGITS), whole_pieces=True, adds_bos=True
    ),
    "dbrx smaug-bpe chatglm-bpe glm4": Family(_plain_words(_THREE_DIGITS)),
    "qwen2 deepseek-r1-qwen stablelm2 hunyuan megrez grok-2 solar-open kormo f2llmv2 "
    "bailingmoe bailingmoe2 llada-moe": Family(_plain_words(_DIGIT)),
    "seed-coder": Family((rf"{_SUFFIX}|{_LEAD}\p{{L}}+|{_DIGIT}| ?[^\s\p{{L}}\p{{N}}]+|{_SPACES}",)),
    "bloom poro-chat gpt3-finnish": Family((_BLOOM,)),
    "viking": Family((_BLOOM, _DIGIT)),
    "qwen35": Family(_plain_words(_DIGIT, r"\p{L}\p{M}")),
    "tekken": Family(_cased_words(*_ASCII_CASE, _DIGIT), whole_pieces=True, adds_bos=True),
    "gpt-4o llama4 minimax-m2 kanana2": Family(_cased_words(*_ASCII_CASE, _THREE_DIGITS, f"(?:{_SUFFIX})?")),
    "deepseek-v3 hunyuan-dense joyai-llm": Family(_DEEPSEEK_V3),
    "deepseek-coder": Family((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_CJK, _DIGIT)),
    "deepseek-llm": Family(_DEEPSEEK_LLM),
}
FAMILIES = {name: family for names, family in _NAMES.items() for name in names.split()}
"""By the value of `tokenizer.ggml.pre`."""

MAKERS_FAMILIES = {
    "tekken": Family(_cased_words(*_UNICODE_CASE, _DIGIT), whole_pieces=True, adds_bos=True),
    "gpt-4o": Family(_cased_words(*_UNICODE_CASE, _THREE_DIGITS, f"(?:{_SUFFIX})?")),
}
"""The two rules that llama.cpp only approximates, as their makers published them."""

GUESS = Family(_plain_words(_THREE_DIGITS))
"""For an unknown `pre`: most recent families are small variations on Llama 3's rule."""

ALWAYS_SPECIAL = frozenset(
    {
        *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>"),
        *("<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|return|>", "<|call|>"),
        *("<end_of_turn>", "<end_of_utterance>", "<eos>", "<turn|>", "<|tool_response>"),
        *("</s>", "<EOT>", "<｜end▁of▁sentence｜>"),
    }
)
"""llama.cpp matches these as special tokens whatever type the file gives them."""

PHI3_NAMES = ("phi-3", "phi3")
"""In a model named so, a special token swallows the white space after it."""
PHI3_KEEPS_SPACE = frozenset({"<unk>", "<s>", "<|endoftext|>"})
