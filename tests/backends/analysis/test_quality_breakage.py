"""Broken builds that a mean over tokens would pass, and harmless differences that look like them."""

import json
import math
import random

import pytest
from msgspec.structs import replace

from backends.commands import findings
from backends.commands.quality.grades import qualities
from backends.model import events
from backends.model.observations import Position
from backends.model.reasons import DamageCause, NoGradeCause
from backends.model.requests import user_prompt
from tests.support.made_up import exact
from tests.support.made_up_quality import SAME, folded, quality_events, run_events
from tui.reports.export import export

LIMIT = 300


def sure(token, rival=b" or", chance=0.9):
    return Position(token, (token, rival, b" else"), (math.log(chance), math.log(0.95 - chance), math.log(0.001)))


def words(count, start=0):
    return tuple(sure(b" w%d" % number) for number in range(start, start + count))


def duel_of(*replies, counts=lambda number: (30, 30)):
    """Each is A's and B's tokens for one prompt. A reply shorter than the limit ended by itself."""
    made = quality_events(SAME, prompts=0, tokens=LIMIT, ended=False)
    for number, both in enumerate(replies, 1):
        made.append(events.PromptAdded(0, number, user_prompt(f"Question {number}")))
        for run, side, tokens, read in zip((2 * number, 2 * number + 1), "ab", both, counts(number), strict=True):
            stop = "length" if len(tokens) == LIMIT else "stop"
            made += run_events(run, side, number, tokens, stop=stop, count=exact(read), prompt_tokens=read)
    return folded([*made, events.DuelEnded(99)])


def graded(*replies):
    quality = qualities(duel_of(*replies))["b"]
    return quality.reason or quality.outcome, quality.sign and quality.sign.cause


def contradicted_at(place):
    return words(LIMIT), (*words(place), sure(b" never"), *words(LIMIT - place - 1, 900))


def test_a_reply_that_forks_at_once_weighs_as_much_as_one_that_never_does():
    quality = qualities(duel_of(contradicted_at(0), *[(words(LIMIT),) * 2] * 3))["b"]
    assert quality.outcome == "damaged" and quality.kl == pytest.approx(quality.forks[0].fork.kl / 4)


def test_a_flat_contradiction_late_in_long_replies_is_not_the_same():
    healthy = [(words(LIMIT),) * 2] * 3
    assert graded(contradicted_at(290), *healthy) == ("shifted", DamageCause.CONTRADICTS)


@pytest.mark.parametrize("length", [0, 3, 250])
def test_a_side_that_ends_where_a_is_sure_to_go_on_is_damaged(length):
    assert graded(*[(words(LIMIT), words(length))] * 3) == ("damaged", DamageCause.ENDS_EARLY)


@pytest.mark.parametrize(
    "rest",
    [
        words(20, 500),
        (sure(b"<|im_end|>"), *words(20, 500)),
        (sure(b""),) * (LIMIT - 30),
        (replace(sure(b""), token=b" or"), *words(20, 500)),
    ],
    ids=["never thinks of ending", "writes past its end token", "repeats its end token", "may not take its end token"],
)
def test_a_side_that_fails_to_stop_is_damaged(rest):
    assert graded(*[(words(30), words(30) + rest)] * 3) == ("damaged", DamageCause.RUNS_ON)


@pytest.mark.parametrize("end", [b"", b"<|im_end|>", b"</s>", "<｜end▁of▁sentence｜>".encode()])
def test_a_close_call_between_the_end_and_a_word_is_a_near_tie(end):
    longer = (*words(30), sure(b" Also", end, 0.49), *words(5, 500))
    quality = qualities(duel_of(*[(longer, words(30)), (words(30), longer)] * 2))["b"]
    assert quality.outcome == "same" and [pair.fork.near_tie for pair in quality.forks] == [True] * 4


def test_an_end_token_that_only_one_route_lists_is_no_fork():
    quality = qualities(duel_of(*[(words(30), (*words(30), sure(b"")))] * 4))["b"]
    assert (quality.outcome, quality.forks) == ("same", [])


def test_a_side_that_writes_only_special_tokens_on_some_prompts_is_damaged():
    garbage = (words(LIMIT), (sure(b""), *words(LIMIT - 1, 500)))
    assert graded(*[garbage, (words(LIMIT),) * 2] * 2)[0] == "damaged"


def test_an_end_that_a_long_flat_list_lacks_is_no_close_call():
    flat = Position(b" w0", tuple(b" w%d" % n for n in range(20)), (math.log(0.08), *[math.log(0.03)] * 19))
    assert graded(*[((*words(200), flat, *words(5)), words(200))] * 2) == ("damaged", DamageCause.ENDS_EARLY)


def test_any_mix_of_odd_tokens_can_be_graded_and_reported_and_equal_replies_never_fork():
    chance = random.Random(4)
    odd = [b"", b" a", b"a", b" ", b"\xe2", b"\x82\xac", b"</s>", b"<0xE2>", b"token_id:1"]
    odd += [each.encode() for each in ("\ufffd", "€", "Ġa", "▁a")]

    def tokens():
        return tuple(sure(*chance.sample(odd, 2)) for _ in range(chance.randrange(4)))

    for _ in range(150):
        shared = tokens()
        assert not qualities(duel_of((shared, shared)))["b"].forks
        duel = duel_of((shared + tokens(), shared + tokens()))
        assert all(math.isfinite(kl) and kl >= 0 for pair in qualities(duel)["b"].pairs for kl in pair.kls)
        assert "quality check" in export(duel, "md").decode()


def test_a_check_in_which_a_never_ends_says_that_stopping_was_not_seen():
    never, ends = (export(duel_of(*[(words(length),) * 2] * 2), "md").decode() for length in (LIMIT, 30))
    assert "None of A's replies ended" in never and "No reply of A ended" not in ends


def test_one_count_and_one_reply_for_every_prompt_show_a_hidden_template_that_loses_the_message():
    replies = [(words(25, number), words(25)) for number in range(1, 5)]
    lost = qualities(duel_of(*replies, counts=lambda number: (30 + 4 * number, 9)))["b"]
    assert (lost.outcome, lost.sign.cause) == ("damaged", DamageCause.LOSES_TEXT)
    other = qualities(duel_of(*replies, counts=lambda number: (30 + 4 * number, 9 + number)))["b"]
    assert other.reason is NoGradeCause.VOCABULARIES


@pytest.mark.parametrize("private", [False, True])
def test_the_report_says_which_side_ended_and_what_to_check(private):
    duel = duel_of(*[(words(LIMIT), words(3))] * 3)
    duel.private = private
    said, found = export(duel, "md").decode(), json.loads(export(duel, "json"))["quality"]["b"]
    assert (
        "B (b) is DAMAGED: B ends its reply where A goes on, on 3 of 3 prompts." in said and "ended its reply" in said
    )
    assert (found["cause_code"], found["forks"][0]["ended"], found["forks"][0]["position"]) == ("ends_early", "b", 3)
    assert "end token" in findings(duel)[0].advice and "ended its reply" in export(duel, "html").decode()
