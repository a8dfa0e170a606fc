"""Reads the vocabulary in Ollama's /api/show, and corrects it as Ollama does when it loads the model."""

import msgspec

from backends.tokens.families import FAMILIES, MAKERS_FAMILIES
from backends.tokens.spec import TokenizerSpec, prepare
from backends.tokens.tokenizer import OTHER_SOURCE, TokenizerError, Vocabulary

# Each table is by `general.architecture`.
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


def spec_from_show(body: bytes, own_engine: bool) -> TokenizerSpec:
    """`own_engine` is for a release that does not run every model on llama.cpp."""
    try:
        vocabulary = msgspec.json.decode(body, type=_Show).model_info
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TokenizerError("Ollama's description of the model is unreadable", OTHER_SOURCE, f"{error}.") from None
    if vocabulary is None or not vocabulary.tokens:
        raise TokenizerError("Ollama gave no vocabulary, as happens with cloud and MLX models.", OTHER_SOURCE)
    _correct(vocabulary)
    by_makers = own_engine and vocabulary.architecture in _MAKERS_RULE
    return prepare(vocabulary, FAMILIES | MAKERS_FAMILIES if by_makers else FAMILIES)


def _correct(vocabulary: Vocabulary) -> None:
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
