"""The prompts that `quality` brings itself. Each asks for substance at once, as only a reply's start is compared.

A few ask for one short sentence, so that a side which fails to stop shows it within the token limit.
"""

from itertools import chain, zip_longest

from backends.model.requests import Message, Prompt
from backends.prompts.builtin import diary

LONG_TOKENS = 1000
"""About twelve seconds of prefill on a slow CPU, for each request that finds none of it cached."""
_SHORTEST_LONG_TOKENS = 200
_RESERVED_TOKENS = 200
"""For a chat template with its default system text, and for the reply."""
_CHARS_PER_TOKEN = 4
_FRAME_CHARS = 480
"""What a long prompt holds beside the diary."""

# What is asked; the opening that a model with no chat template goes on from; what a right reply contains.
_Entry = tuple[str, str, str]

_PROSE: tuple[_Entry, ...] = (
    ("Describe a fish market at five in the morning. Begin with a smell.", "Salt and", ""),
    ("Continue this story, with no preamble: The night train stopped where there was no station.", "Outside,", ""),
    ("Name the planet closest to the Sun, then say what standing on it would be like.", "It is", "Mercury"),
    ("Write four lines of verse about a bicycle left out in the snow. Give no title.", "Two wheels", ""),
    ("Why does bread go stale? Begin with the cause.", "The cause is", ""),
    ("You are an old sailor. Say what you miss most about the sea.", "What I miss is", ""),
    ("Name the capital of Japan, then three things to do there on a rainy day.", "It is", "Tokyo"),
    ("Argue that towns should plant fruit trees in their streets. Open with your best reason.", "Fruit trees", ""),
    ("Put this in formal words: the boiler's bust again and nobody's turned up to fix it.", "Dear Sir,", ""),
    ("List unusual uses for an empty glass jar, separated by commas.", "A lantern,", ""),
)
_CODE: tuple[_Entry, ...] = (
    ("Write a Python function that finds the longest word in a sentence. Only code.", "def longest(text):", ""),
    ("Write SQL for the three towns with the most rows in orders(id, town, total). Only code.", "SELECT", ""),
    ("Write a JavaScript function that removes duplicates from an array. Only code.", "function unique(", ""),
    ("Write one shell command that finds the five largest files in a folder. Only code.", "$ find", ""),
    ("Write a C function that reverses a string in place. Only code.", "void reverse(", ""),
    ("What does Python's 'kettle'.upper() return? Give the value, then a similar method.", "It returns", "KETTLE"),
    ("Write a JSON object that describes an imaginary island. Only JSON.", '{"name":', ""),
    ("Write a Rust function that sums the even numbers in a slice. Only code.", "fn sum_even(", ""),
    ("Write a CSS rule for a round, green button with a shadow. Only code.", ".button {", ""),
)
_ARITHMETIC: tuple[_Entry, ...] = (
    ("What is 17 + 26? Answer in one short sentence.", "17 + 26 =", "43"),
    ("Continue this sequence with eight more numbers, and no words: 3, 6, 12, 24", "3, 6, 12, 24,", "48"),
    ("A crate holds 12 melons. How many do 7 crates hold? Give the number first, then the working.", "They hold", "84"),
    ("What is 250 - 85? Answer in one short sentence.", "250 - 85 =", "165"),
    ("List the prime numbers after 10, with no words.", "11, 13,", "17"),
    ("Solve 3x + 5 = 62. Give x first, then the working.", "x =", "19"),
    ("What is 15% of 240? Give the result first, then the working.", "15% of 240 is", "36"),
    ("Sort from smallest to largest, with no words: 71, 8, 305, 46, 19, 112", "Sorted:", "8, 19, 46"),
)
_SCRIPTS: tuple[_Entry, ...] = (
    ("Опиши зимнее утро в деревне. Без вступления.", "Зимним утром", ""),
    ("请直接描写秋天的山林，不要开场白。", "秋天的山林里，", ""),
    ("Décris une boulangerie à l'aube, sans préambule.", "À l'aube,", ""),
    ("बारिश के दिन के बारे में दो वाक्य लिखिए।", "बारिश के दिन", ""),
    ("海辺の町の夕方を、前置きなしで描写してください。", "夕方になると、", ""),
    ("صف سوقا قديما في جملتين.", "في السوق القديم", ""),
    ("Erkläre ohne Einleitung, warum Blätter im Herbst ihre Farbe ändern.", "Im Herbst", ""),
    ("봄날의 공원을 두 문장으로 묘사하세요.", "봄날의 공원에는", ""),
    ("Περίγραψε ένα μικρό νησί με δύο προτάσεις.", "Το νησί", ""),
)
# Each fact's place in the diary, from 0 to 1. One diary serves every question, so that a server can reuse it.
_FACTS = (
    (0.05, "The mayor's parrot is called Biscuit."),
    (0.3, "The safe at the inn opens with the number 7294."),
    (0.5, "The doctor moved here from Lisbon."),
    (0.7, "The prize at the fair was a silver trumpet."),
)
_LONG: tuple[_Entry, ...] = (
    ("What number opens the safe at the inn? Answer in one short sentence.", "The number is", "7294"),
    ("What is the mayor's parrot called? Give the name first, then imagine its day.", "It is called", "Biscuit"),
    ("Where did the doctor move from? Name the city first, then guess why.", "The doctor came from", "Lisbon"),
    ("What was the prize at the fair? Name it first, then guess who won it.", "The prize was", "trumpet"),
)


def quality_prompts(
    context_length: int | None, raw: bool = False, long_tokens: int = LONG_TOKENS
) -> tuple[Prompt, ...]:
    """The kinds take turns, so that the first few already cover all of them.

    `context_length` is the smallest among the sides, if any is known. The long prompts have at most about
    `long_tokens`, fewer where those would not fit, and are left out where the context is too short for any.
    """
    tokens = min(long_tokens, context_length - _RESERVED_TOKENS) if context_length else long_tokens
    document = _document(tokens)
    long = [(document + question, opening, expect) for question, opening, expect in _LONG]
    kinds = {"prose": _PROSE, "code": _CODE, "arithmetic": _ARITHMETIC, "scripts": _SCRIPTS}
    columns: list[list[Prompt | None]] = [[_prompt(kind, each, raw) for each in kinds[kind]] for kind in kinds]
    if tokens >= _SHORTEST_LONG_TOKENS:
        # They cost the most, so they come in every second turn.
        columns.append([slot for each in long for slot in (_prompt("long context", each, raw), None)])
    return tuple(filter(None, chain.from_iterable(zip_longest(*columns))))


def _prompt(kind: str, entry: _Entry, raw: bool) -> Prompt:
    asked, opening, expect = entry
    text = f"{asked}\n\n{opening}" if raw else asked
    return Prompt((Message("user", text),), kind=kind, expect=expect)


def _document(tokens: int) -> str:
    sentences = diary(max(0, tokens * _CHARS_PER_TOKEN - _FRAME_CHARS))
    for place, fact in reversed(_FACTS):
        sentences.insert(round(place * len(sentences)), fact)
    return f"Read this village diary, then answer the question.\n\n{' '.join(sentences)}\n\nQuestion: "
