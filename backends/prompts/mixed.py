"""The prompts of the `mixed` workload. No prompt is sent twice, as a server could draft from its earlier reply."""

from backends.model.requests import Message, Prompt
from backends.prompts.builtin import filler

_PROSE = (
    "Tell a story about a lighthouse keeper who finds a locked box on the beach.",
    "Write a long poem about the first frost of the year.",
    "Describe a night market in a river town, stall by stall.",
    "Write a letter from a beekeeper to a friend who has moved to the city.",
    "Explain at length why old maps are often wrong, and why people love them.",
    "Write the opening of a novel that is set on a slow freight train.",
)
_CODE = (
    "Write a Python class for a bank account with deposit, withdraw and transfer, and tests for each. Only code.",
    "Write a JavaScript module for a to-do list with add, remove, toggle and filter. Only code.",
    "Write a linked list in C with push, pop, find and free. Only code.",
    "Write SQL that creates tables for a library's books, members and loans, and five queries on them. Only code.",
    "Write a Go HTTP server with handlers to list, get, create and delete notes. Only code.",
    "Write a Rust struct for a two-dimensional vector with add, subtract, scale and length. Only code.",
)
_EDITS = (
    ("every full stop", "an exclamation mark"),
    ("the word 'near'", "'beside'"),
    ("the word 'The'", "'One'"),
    ("the word 'a'", "'another'"),
    ("the word 'near'", "'behind'"),
    ("the word 'The'", "'Our'"),
)
_RECORDS = (
    ("planets", "name, mass and moons"),
    ("recipes", "title, minutes and ingredients"),
    ("employees", "id, name, team and salary"),
    ("bus stops", "code, street, latitude and longitude"),
    ("novels", "title, author, year and pages"),
    ("weather readings", "date, temperature, wind and rain"),
)
_SUMS = (
    "Multiply 37 by each number from 11 to 30, one product on each line.",
    "A tank holds 4,800 litres and loses 175 an hour. Give what is left after each of 20 hours.",
    "List the squares of the numbers from 41 to 65, each with its working.",
    "Savings of 2,000 grow by 4% a year. Work out the balance for each of 20 years.",
    "Convert each of 5, 10, 15 and so on up to 100 miles to kilometres, with the working.",
    "Add the numbers from 101 to 125 one at a time, and give each running total.",
)
_SENTENCES_TO_EDIT = 12


def mixed_prompts() -> tuple[Prompt, ...]:
    """One prompt of each kind, then a second of each, and so on."""
    edits = [
        f"Copy this text, and replace {old} with {new}. Give only the text.\n\n"
        + " ".join(filler(_SENTENCES_TO_EDIT, seed))
        for seed, (old, new) in enumerate(_EDITS)
    ]
    records = [f"Write a JSON array of twelve {things}, each with {keys}. Only JSON." for things, keys in _RECORDS]
    kinds = {"prose": _PROSE, "code": _CODE, "edit": edits, "json": records, "arithmetic": _SUMS}
    return tuple(
        Prompt((Message("user", texts[turn]),), kind=kind)
        for turn in range(len(_PROSE))
        for kind, texts in kinds.items()
    )
