"""A verdict needs one unit, one length, new text and one server."""

import itertools
import json
import random

import pytest
from msgspec.structs import replace

from backends.analysis.speed import metrics
from backends.analysis.speed.figures import DECODE, PREFILL, TOTAL
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import verdict
from backends.commands import findings
from backends.commands.compare import matches
from backends.model import events
from backends.model.observations import PartCount
from backends.model.setup import SetupKey, Source, Weights
from tests.support.made_up import MadeUp, exact
from tui.reports.headline import duel_headline
from tui.reports.json_report import json_report
from tui.reports.ranking import ranking

ROUNDS = range(1, 7)


def words(count, seed=0, letters=3):
    pick = random.Random(seed).choices
    return [" " + "".join(pick("abcdefghijklmnopqrstuvwxyz", k=letters)) for _ in range(count)]


def halved(chunks):
    return [half for chunk in chunks for half in (chunk[:2], chunk[2:])]


def reply(duel, side, number, chunks, tps=50, slowing=0.0, **keys):
    """Each token takes `slowing` longer than the one before. Rounds wobble a little, and not alike on each side."""
    gap = (1 + 0.002 * ((number + ord(side)) % 3)) / tps
    times = itertools.accumulate((gap * (1 + slowing * depth) for depth in range(len(chunks) - 1)), initial=0.1)
    keys = {"output_tokens": len(chunks), "prompt_tokens": 20, "count": exact(20)} | keys
    return duel.run(side, number, list(times), text=chunks, **keys)


def codes(duel):
    return {(finding.code, finding.side) for finding in findings(duel)}


def name_model(duel, side, model):
    duel.apply(events.BackendSeen(0, side, replace(duel.backends[side], model=model)))


def set_up(duel, side, **setup):
    values = {SetupKey(key): value for key, value in setup.items()}
    duel.apply(events.SetupSeen(0, side, values, sources=dict.fromkeys(values, Source.FLAG)))


def test_smaller_tokens_do_not_win_on_the_same_text():
    duel = MadeUp()
    for number in ROUNDS:
        reply(duel, "a", number, words(30), tps=50)
        reply(duel, "b", number, halved(words(30)), tps=62.5)
    judged = verdict(duel, DECODE)
    assert (judged.outcome, judged.basis, judged.ratio) == ("a", "text", pytest.approx(0.625, rel=0.01))
    assert verdict(duel, TOTAL).outcome == "a"
    assert summarise(duel, "b").value(DECODE) == pytest.approx(62.5, rel=0.01)
    assert codes(duel) == {("tokens_differ", "b")}
    assert "in text per second" in duel_headline(duel)
    assert json.loads(json_report(duel))["comparisons"]["b"]["decode_tps"]["basis"] == "text"


def two_models(user_tokens_b, prompt_tokens_b=1000):
    """B writes other text, in longer words, at A's tok/s."""
    duel = MadeUp()
    name_model(duel, "b", "other")
    for number in ROUNDS:
        for side, letters, user, read in (("a", 3, 980, 1000), ("b", 5, user_tokens_b, prompt_tokens_b)):
            count = exact(read, parts=(PartCount(user),))
            reply(duel, side, number, words(40, letters=letters), count=count, prompt_tokens=read, cached_tokens=0)
    return duel


def test_one_vocabulary_is_one_unit_whatever_each_model_writes():
    duel = two_models(user_tokens_b=980, prompt_tokens_b=1100)
    assert (verdict(duel, DECODE).outcome, verdict(duel, DECODE).basis) == ("same", "tokens")
    assert verdict(duel, PREFILL).ratio == pytest.approx(1.1)
    assert ("tokens_differ", "b") not in codes(duel)


def test_two_vocabularies_are_compared_by_text_in_prefill_too():
    duel = two_models(user_tokens_b=680, prompt_tokens_b=700)
    assert verdict(duel, DECODE).ratio == pytest.approx(1.5, rel=0.01)
    assert (verdict(duel, PREFILL).outcome, verdict(duel, PREFILL).basis) == ("same", "text")


def test_many_sides_are_ranked_on_the_footing_of_their_verdicts():
    duel = MadeUp(urls=("http://a", "http://b", "http://c"))
    for number in ROUNDS:
        reply(duel, "a", number, words(30), tps=50)
        reply(duel, "b", number, halved(words(30)), tps=80)
        reply(duel, "c", number, words(30), tps=60)
    assert [each.side for each in ranking(duel)] == ["c", "a", "b"]


@pytest.mark.parametrize("running", [False, True])
def test_a_short_reply_does_not_beat_a_long_one_on_equal_servers(running):
    duel = MadeUp()
    for number in ROUNDS:
        for side, length in (("a", 256), ("b", 30)):
            counts = list(range(1, length + 1)) if running else None
            reply(duel, side, number, words(length), slowing=0.002, running=counts)
    a, b = (summarise(duel, side).value(DECODE) for side in "ab")
    judged = verdict(duel, DECODE)
    assert (b / a > 1.2, judged.outcome, judged.common_length) == (True, "same", 30)
    assert "over each reply's first 30 tokens" in duel_headline(duel)


def test_two_recordings_are_compared_over_the_length_that_both_reached():
    old, new = MadeUp(urls=("http://a",)), MadeUp(urls=("http://a",))
    for number in ROUNDS:
        reply(old, "a", number, words(256), slowing=0.002)
        reply(new, "a", number, words(30), slowing=0.002)
    assert matches(old, new, 0.03)[0].verdicts["decode_tps"].outcome == "same"


def test_a_recording_that_has_no_verdict_gives_none_against_another():
    old, new = MadeUp(urls=("http://h:1", "http://h:2")), MadeUp("parallel", urls=("http://h:1", "http://h:2"))
    for number in ROUNDS:
        old.round_at(number, 50, 50)
        new.round_at(number, 25, 25)
    assert {match.verdicts["decode_tps"].cause for match in matches(old, new, 0.03)} == {Unfair.SHARED_IN_RECORDING}


@pytest.mark.parametrize(
    ("chunks", "counted", "tps", "flagged"),
    [
        (words(100), 100, 50, False),
        (words(100), 12, 50, True),
        (list("河海山川" * 25), 12, 50, True),
        (words(100), 300, None, True),
        (["".join(words(5, seed)) for seed in range(20)], 20, None, True),
        # A stream that was smoothed into single letters has fewer tokens than chunks.
        (list("".join(words(25))), 25, 12.5, False),
    ],
)
def test_a_count_is_held_against_the_stream(chunks, counted, tps, flagged):
    duel = MadeUp(urls=("http://a",))
    run = reply(duel, "a", 2, chunks, output_tokens=counted)
    assert metrics.decode_tps(run) == (tps and pytest.approx(tps, rel=0.01))
    assert (("count_mismatch", "a") in codes(duel)) is flagged


def drafting(accepted, texts=lambda number: 0, prompts=lambda number: "Hello", method=None):
    """B gains in speed what its accepted drafts save."""
    duel = MadeUp()
    if method:
        set_up(duel, "b", speculative_decoding=method)
    for number in ROUNDS:
        chunks, kept = words(60, texts(number)), accepted(number)
        reply(duel, "a", number, chunks, prompt=prompts(number))
        drafts = {"draft_tokens": 50, "accepted_draft_tokens": kept} if kept else {}
        reply(duel, "b", number, chunks, tps=50 * 60 / (60 - kept), prompt=prompts(number), **drafts)
    return duel


def test_drafts_from_an_earlier_round_win_nothing():
    duel = drafting(lambda number: 40 if number > 1 else 0)
    assert verdict(duel, DECODE).cause is Unfair.DRAFTS_REPEATED
    assert summarise(duel, "b").value(DECODE) == pytest.approx(50, rel=0.01)
    assert codes(duel) == {("drafts_repeated", "b")}


def test_a_table_of_ngrams_that_was_filled_before_the_duel_is_noticed():
    assert verdict(drafting(lambda _: 40, method="ngram-mod"), DECODE).cause is Unfair.DRAFTS_REPEATED


def test_a_draft_model_wins_on_a_repeated_reply():
    duel = drafting(lambda _: 40)
    assert (verdict(duel, DECODE).outcome, codes(duel)) == ("b", set())


def test_ngrams_that_the_prompt_supplies_win():
    duel = drafting(lambda _: 40, lambda number: number, lambda number: "".join(words(60, number)), "ngram-mod")
    assert (verdict(duel, DECODE).outcome, codes(duel)) == ("b", set())


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda duel: name_model(duel, "b", "tiny"), "model changed from m to tiny in round 3"),
        (lambda duel: set_up(duel, "b", threads=8, weights=Weights(9, "aa")), "threads changed from 4 to 8"),
        (lambda duel: set_up(duel, "b", threads=4, weights=Weights(5, "bb")), "weights changed from 9 MB"),
        (lambda duel: set_up(duel, "b", threads=4), None),
    ],
)
def test_a_server_that_changes_midway_has_no_verdict(change, said):
    duel = MadeUp()
    set_up(duel, "b", threads=4, weights=Weights(9, "aa"))
    for number in ROUNDS:
        if number == 3:
            change(duel)
        reply(duel, "a", number, words(30))
        reply(duel, "b", number, words(30), tps=100)
    messages = [finding.message for finding in findings(duel) if finding.code == "server_changed"]
    assert verdict(duel, DECODE).cause is (Unfair.SERVER_CHANGED if said else None)
    assert [said in message for message in messages] == [True] * bool(said)


def test_one_model_under_two_engines_names_is_one_vocabulary():
    duel = MadeUp()
    for side, name, letters, read in (("a", "qwen2.5:7b", 5, 20), ("b", "Qwen/Qwen2.5-7B-Instruct", 3, 41)):
        name_model(duel, side, name)
        for number in ROUNDS:
            reply(duel, side, number, words(30, letters=letters), count=None, prompt_tokens=read)
    assert (verdict(duel, DECODE).outcome, verdict(duel, DECODE).basis) == ("same", "tokens")


def test_words_that_are_split_differently_outweigh_equal_counts_of_the_prompt():
    duel, count = MadeUp(), exact(20, parts=(PartCount(10),))
    for number in ROUNDS:
        reply(duel, "a", number, words(30), tps=50, count=count)
        reply(duel, "b", number, halved(words(30)[::-1]), tps=62.5, count=count)
    assert (verdict(duel, DECODE).outcome, verdict(duel, DECODE).basis) == ("a", "text")


def test_a_draft_model_that_did_worse_on_other_text_remembers_nothing():
    duel = MadeUp()
    for number in ROUNDS:
        chunks, accepted = (words(60)[:20] + words(40, 7), 24) if number == 1 else (words(60), 40)
        reply(duel, "a", number, words(60))
        reply(duel, "b", number, chunks, tps=100, draft_tokens=60, accepted_draft_tokens=accepted)
    assert ("drafts_repeated", "b") not in codes(duel)


def test_chinese_that_comes_a_letter_at_a_time_keeps_the_servers_count():
    duel = MadeUp(urls=("http://a",))
    reply(duel, "a", 1, list("渡轮离开港口" * 10), output_tokens=30)
    assert ("count_mismatch", "a") not in codes(duel)
