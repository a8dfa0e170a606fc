"""One model behind servers that spell their tokens, and cap their lists, in different ways."""

import pytest
from msgspec.structs import replace

from backends.commands.quality.grades import qualities
from backends.model import events
from backends.model.observations import Position
from backends.model.reasons import NoGradeCause
from backends.protocols.logprobs import shorter_lists
from tests.backends.analysis.test_quality_breakage import sure, words
from tests.support.made_up_quality import DAMAGED, SAME, VOCABULARY, folded, quality_events, run_events


def respelled(made, change, sides="b"):
    runs = {each.run for each in made if isinstance(each, events.RunStarted) and each.side in sides}
    return [
        replace(each, positions=tuple(map(change, each.positions)))
        if isinstance(each, events.RunEnded) and each.run in runs
        else each
        for each in made
    ]


def tokens_as(spell):
    return lambda position: Position(spell(position.token), tuple(map(spell, position.top)), position.logprobs)


def capped(length):
    return lambda position: Position(position.token, position.top[:length], position.logprobs[:length])


NUMBERED = tokens_as(lambda token: b"token_id:%d" % VOCABULARY.index(token))
SPELLINGS = {
    "byte-level": tokens_as(lambda token: token.replace(b" ", "Ġ".encode())),
    "sentencepiece": tokens_as(lambda token: token.replace(b" ", "▁".encode())),
    "each decoded alone": tokens_as(bytes.lstrip),
}


@pytest.mark.parametrize("noise", [SAME, DAMAGED])
@pytest.mark.parametrize("sides", ["a", "b"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_the_spelling_of_tokens_does_not_change_the_figure(name, sides, noise):
    made = quality_events(noise, prompts=4, tokens=8)
    plain, other = (qualities(folded(each))["b"] for each in (made, respelled(made, SPELLINGS[name], sides)))
    assert (other.outcome, other.kl, other.positions) == (plain.outcome, plain.kl, plain.positions)


def test_numbered_tokens_match_each_other_but_not_text():
    made = quality_events(SAME, prompts=4, tokens=8)
    assert qualities(folded(respelled(made, NUMBERED, "ab")))["b"].outcome == "same"
    alone = qualities(folded(respelled(made, NUMBERED)))["b"]
    assert (alone.reason, alone.at_fault) == (NoGradeCause.TOKEN_IDS, "b")


@pytest.mark.parametrize(("noise", "outcome"), [(SAME, "same"), (DAMAGED, "damaged")])
@pytest.mark.parametrize("length", [2, 5])
def test_short_lists_are_graded(length, noise, outcome):
    quality = qualities(folded(respelled(quality_events(noise, prompts=9, tokens=8), capped(length))))["b"]
    assert (quality.outcome, quality.list_length) == (outcome, length)


@pytest.mark.parametrize("length", [0, 1])
def test_a_list_of_one_token_is_not_called_false(length):
    made = respelled(quality_events(SAME, prompts=2), capped(length))
    assert qualities(folded(made))["b"].reason is NoGradeCause.NO_LISTS


LOST = "\ufffd".encode()


@pytest.mark.parametrize(
    "euro",
    [
        (b"\xe2", b"\x82", b"\xac"),
        (b"<0xE2>", b"<0x82>", b"<0xAC>"),
        (rb"\xe2\x82", rb"\xac"),
        (rb"bytes:\xe2\x82", rb"bytes:\xac"),
        (b"", b"", "€".encode()),
        (LOST, LOST, "€".encode()),
    ],
)
def test_the_comparison_goes_on_past_a_character_of_several_tokens(euro):
    before, after = words(10), words(15, 10)
    of_a = (*before, replace(sure(b"\xac"), token="€".encode()), *after)
    of_b = (*before, *map(sure, euro), *after)
    made = [*quality_events(SAME, prompts=1, tokens=99)[:4], *run_events(1, "a", 1, of_a)]
    made += [
        replace(each, positions=of_b) if isinstance(each, events.RunEnded) else each
        for each in run_events(2, "b", 1, of_a)
    ]
    quality = qualities(folded(made))["b"]
    assert (quality.outcome, quality.kl, quality.forks) == ("same", 0, []) and quality.positions >= 25


def test_a_space_that_one_server_drops_from_the_first_token_is_no_fork():
    of_a, of_b = (sure(b" Yes", b" No"), *words(25)), (tokens_as(bytes.lstrip)(sure(b" Yes", b" No")), *words(25))
    made = [*quality_events(SAME, prompts=1)[:4], *run_events(1, "a", 1, of_a), *run_events(2, "b", 1, of_b)]
    quality = qualities(folded(made))["b"]
    assert (quality.outcome, quality.positions) == ("same", 26)


@pytest.mark.parametrize(
    ("body", "error", "change"),
    [
        ({"top_logprobs": 20}, b'{"code": 400, "message": "20 logprobs asked, at most 11"}', {"top_logprobs": 11}),
        ({"logprobs": 20}, b"logprobs is too large", {"logprobs": 10}),
        ({"logprobs": True, "top_logprobs": 1}, b"no logprobs here", {}),
        ({"logprobs": True}, b"no logprobs here", {}),
        ({"top_logprobs": 20}, b"unknown field min_p at line 5", {}),
    ],
)
def test_a_refusal_of_long_lists_leads_to_shorter_ones(body, error, change):
    assert shorter_lists(body, error) == change
