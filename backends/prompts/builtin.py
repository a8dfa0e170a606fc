"""The prompts that llmduel brings itself."""

import random

CHAT_PROMPT = (
    "Explain to a curious beginner how a lighthouse works: the lamp, the lens, the pattern of its flashes "
    "and the life of its keeper. Write about 400 words."
)
SOAK_PROMPT = (
    "Write a very long travel journal of a year's walk along a coast. Give each of forty villages a full page, "
    "with its people, its food, its weather and a story of its own."
)
RAW_ENDING = "\n\nHere is my answer, in full. The"
"""With no template to start its turn, a model may end at once. It goes on from an open sentence."""

# Short enough for any context length, and awkward enough that a wrong splitting rule gets it wrong.
UNMARKED_TEST_TEXT = (
    "It's dated 2031-04-17, and I'LL pay $1234567.89 (+=5%):\n"
    '    if (x_1 != y[20]) {\n\t\treturn  "naïve café";\n    }\n\nПривет, мир! 你好，世界。'
)
# Engines differ on combining marks, on normalising them, and on letter case outside ASCII. Those come first, as a
# small context is sent only the start.
TEST_TEXT = f"Explain: नमस्ते दुनिया สวัสดีครับ e\u0301te\u0301 élèveÉlève. {UNMARKED_TEST_TEXT}"

_PEOPLE = ("baker", "ferryman", "teacher", "miller", "nurse", "weaver", "gardener", "clerk", "smith", "pilot")
_DEEDS = ("painted", "repaired", "borrowed", "cleaned", "sold", "measured", "carried", "found", "polished")
_THINGS = ("lantern", "ladder", "basket", "window", "wagon", "kettle", "bench", "clock", "boat", "gate", "drum")
_PLACES = ("harbor", "market", "school", "bridge", "orchard", "station", "library", "meadow", "tower")
_SHORTEST_SENTENCE = 40
_PADDING = ("the", "old", "man", "can", "see", "one", "red", "car")
_TIMES = ("at dawn", "before lunch", "in the evening", "after the rain", "last spring", "on Monday")


def filler(sentences: int, seed: int = 0) -> list[str]:
    """Plain sentences of about twelve tokens each, with no digits. They vary, or a model would loop on them."""
    pick = random.Random(seed).choice
    return [
        f"The {pick(_PEOPLE)} {pick(_DEEDS)} a {pick(_THINGS)} near the {pick(_PLACES)} {pick(_TIMES)}."
        for _ in range(sentences)
    ]


def vault_prompt(sentences: int) -> str:
    """A question whose answer stands at the start, which is the part that Ollama cuts."""
    return (
        "Read this village diary, then answer the question.\n\n"
        "Important: the vault password is MARIGOLD. Remember that the vault password is MARIGOLD.\n\n"
        f"{' '.join(filler(sentences))}\n\nQuestion: What is the vault password? Answer in one short sentence."
    )


def diary(chars: int) -> list[str]:
    """Sentences of this many characters in all, to the nearest word."""
    text = " ".join(filler(chars // _SHORTEST_SENTENCE + 1))[: chars + 1].rpartition(" ")[0].rstrip(".")
    return [f"{sentence}." for sentence in text.split(". ") if sentence]


def summary_prompt(sentences: list[str]) -> str:
    return (
        f"Here is a village diary.\n\n{' '.join(sentences)}\n\n"
        "Write a long and lively report on life in this village: its people, their work and its places."
    )


def needle_in(sentences: list[str], place: float, code: str) -> str:
    """`place` runs from 0, the start of the document, to 1, its end."""
    at = round(place * len(sentences))
    document = " ".join([*sentences[:at], f"\n\nImportant: the secret code is {code}.\n\n", *sentences[at:]])
    return (
        f"Read this village diary, then answer the question. {document}\n\n"
        "Question: What is the secret code? Answer in one short sentence."
    )


def padding(words: int, seed: int = 0) -> str:
    """Each word is four characters with its space, and one token in every common vocabulary.

    With one seed, a longer padding begins with a shorter one.
    """
    pick = random.Random(seed).choice
    return "List:" + "".join(f" {pick(_PADDING)}" for _ in range(words))
