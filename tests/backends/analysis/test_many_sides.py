import json
from collections import Counter
from itertools import combinations

import pytest
from msgspec.structs import replace

from backends.analysis.setups.labels import labels
from backends.analysis.speed.figures import DECODE, TTFT
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import verdict
from backends.commands import conditions_held, conditions_unchecked, findings
from backends.commands.sweep.points import SweepPoint
from backends.duel.plan import Plan
from backends.duel.rounds import round_order
from backends.model.events import BackendSeen, SetupSeen
from backends.model.setup import SetupKey
from tests.support.made_up import MadeUp, exact
from tests.support.simulation import MACHINES, NOISY_MACHINES, false_winners, should_stop
from tui.reports.json_report import json_report

THREE = ("http://a", "http://b", "http://c")


def played(*speeds, rounds=6, urls=THREE, **keys):
    duel = MadeUp(urls=urls[: len(speeds)], **keys)
    for number in range(1, rounds + 1):
        duel.round_at(number, *(speed + (place * number % 3) / 100 for place, speed in enumerate(speeds)))
    return duel


def outcomes(duel, figure=DECODE):
    return [verdict(duel, figure, side).outcome for side in duel.candidates]


@pytest.mark.parametrize("count", range(1, 9))
def test_every_side_leads_equally_often_and_two_rounds_cancel_a_drift(count):
    orders = [round_order(count, number) for number in range(1, 2 * count + 1)]
    assert all(sorted(order) == list(range(count)) for order in orders)
    assert Counter(order[0] for order in orders[:count]) == Counter(range(count))
    for first, second in zip(orders[::2], orders[1::2], strict=True):
        for x, y in combinations(range(count), 2):
            assert first.index(x) - first.index(y) == second.index(y) - second.index(x)


@pytest.mark.parametrize("machine", [NOISY_MACHINES["10% noise"], MACHINES["drift and outliers"]])
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_eight_equal_sides_seldom_give_any_winner(machine):
    assert max(false_winners(machine, 60, sides=8).values()) <= 0.05


def test_each_side_is_compared_with_a_and_a_third_widens_the_interval():
    duel = played(50, 60, 40)
    assert outcomes(duel) == ["b", "a"]
    assert verdict(duel, DECODE).low < verdict(played(50, 60), DECODE).low
    assert conditions_held(duel, ["slower"]) == {"slower": "C's decode speed is 20% lower than A's."}
    report = json.loads(json_report(duel))
    assert (report["verdicts"], list(report["comparisons"])) == (report["comparisons"]["b"], ["b", "c"])


@pytest.mark.parametrize(("side", "left"), [("c", ["b", "undecided"]), ("a", ["undecided"] * 2)])
def test_a_truncation_voids_only_the_comparisons_that_its_side_is_in(side, left):
    duel = played(50, 60, 70)
    duel.run(side, 7, count=exact(5000), context=2048, prompt_tokens=2048)
    assert outcomes(duel) == left
    assert "C's decode speed" in conditions_unchecked(duel, ["slower"])["slower"].reason or side == "a"


def test_a_cache_hit_voids_only_its_own_comparison():
    duel = played(50, 50, 50)
    duel.run("b", 7, count=exact(500), prompt_tokens=500, cached_tokens=400, repeated=11)
    assert [verdict(duel, TTFT, side).cause for side in "bc"] == [Unfair.CACHE_HIT, None]


@pytest.mark.parametrize(
    ("urls", "causes"),
    [
        (("http://x", "http://y", "http://z"), [None, None, None]),
        (("http://y", "http://y:2", "http://z"), [Unfair.SHARED_BY_SEVERAL, Unfair.SHARED_WITH_A_THIRD, None]),
    ],
)
def test_sides_that_run_at_once_slow_only_those_on_their_machine(urls, causes):
    duel = played(50, 60, 70, 80, urls=("http://a", *urls), mode="parallel")
    assert [verdict(duel, DECODE, side).unfair for side in "bcd"] == [bool(causes[0]), bool(causes[0]), False]
    with_a = played(50, 60, 70, urls=urls, mode="parallel")
    assert [verdict(with_a, DECODE, side).cause for side in "bc"] == causes[:2]


def test_automatic_rounds_wait_for_every_comparison_but_not_for_a_failing_side():
    duel = played(50, 60, 70, rounds=0)
    for number in range(1, 7):
        duel.round_at(number, 50, 60 + number / 100, 45 + 10 * (number % 2))
    assert not should_stop(Plan(), duel, 6, 0)
    for number in (7, 8):
        duel.run("c", number, status="error")
    assert should_stop(Plan(), duel, 8, 0)


def test_a_later_part_of_a_job_also_goes_on_until_it_is_decided():
    duel = played(50, 50, rounds=0)
    for index, speeds in enumerate(([60] * 6, [45, 55] * 3)):
        duel.apply(replace(duel.started, step=SweepPoint({"threads": index}, 2)))
        for number, speed in enumerate(speeds, 1):
            duel.round_at(number, 50, speed + number / 100)
        assert (len(duel.parts), should_stop(Plan(), duel, 6, 0)) == (index + 1, index == 0)


def test_one_side_gets_five_rounds_and_no_verdict():
    assert [should_stop(Plan(), played(50, rounds=rounds), rounds, 0) for rounds in (4, 5)] == [False, True]
    duel = played(50)
    duel.run("a", 7, loaded=True)
    assert [(each.code, "verdict" in each.message) for each in findings(duel)] == [("model_loaded", False)]
    report = json.loads(json_report(duel))
    assert (report["comparisons"], report["outputs"]["identical"]) == ({}, None)
    assert {(each["outcome"], each["reason"]) for each in report["verdicts"].values()} == {
        ("undecided", "there is only one side")
    }
    assert conditions_held(duel, ["undecided"]) == {}
    assert list(conditions_unchecked(duel, ["slower", "undecided"])) == ["slower", "undecided"]


def test_replies_are_compared_with_those_of_a():
    duel = played(50, 50, 50, rounds=0)
    for side, text in zip("abc", "xxy", strict=True):
        duel.run(side, text=text)
    outputs = json.loads(json_report(duel))["outputs"]
    assert [each["identical"] for each in (outputs, *outputs["comparisons"].values())] == [False, True, False]
    assert [each.side for each in findings(duel) if each.code == "outputs_differ"] == ["c"]


@pytest.mark.parametrize(
    ("backends", "setups", "expected"),
    [
        ([{"version": "1"}, {"version": "2"}, {"engine": "vllm"}], [], ["Ollama 1", "Ollama 2", "vLLM"]),
        ([], [{SetupKey.QUANTISATION: name} for name in ("F16", "Q8_0", "Q4_K_M")], ["F16", "Q8_0", "Q4_K_M"]),
        ([], [{SetupKey.THREADS: count} for count in (1, 2, 4)], ["threads 1", "threads 2", "threads 4"]),
        ([{"label": "mine", "model": name} for name in ("x", "y")], [], ["mine x", "mine y", "m"]),
        (
            [
                {"origin": {"args": f"-ngl 0 --flash-attn on {own}--cache-type-k q8_0"}}
                for own in ("", "-t 1 ", "-t 4 ")
            ],
            [],
            ["Ollama", "-t 1", "-t 4"],
        ),
        ([{"origin": {"env": f"X=1 Y={number}"}} for number in (1, 2, 3)], [], ["Y=1", "Y=2", "Y=3"]),
        ([{"label": "old"}, {"url": "http://c"}], [], ["old", "c (B)", "c (C)"]),
    ],
)
def test_a_label_is_what_tells_a_side_from_the_others(backends, setups, expected):
    duel = MadeUp(urls=THREE)
    for side, changes in zip("abc", backends, strict=False):
        duel.apply(BackendSeen(0, side, replace(duel.backends[side], **changes)))
    for side, setup in zip("abc", setups, strict=False):
        duel.apply(SetupSeen(0, side, setup))
    assert list(labels(duel).values()) == expected


def test_a_setting_that_one_side_does_not_take_still_differs_between_the_others():
    duel = played(50, 50, 50, rounds=1)
    duel.started.settings["a"]["top_k"], duel.started.settings["b"]["top_k"] = 1, 2
    duel.apply(BackendSeen(0, "c", replace(duel.backends["c"], ignored=("top_k",))))
    assert "top_k (A: 1; B: 2; C: not taken)" in findings(duel)[0].message
