import random

import pytest

from backends.analysis.replies import agreement
from backends.analysis.speed.figures import DECODE
from backends.analysis.speed.stats import slowdown
from backends.analysis.speed.summary import summarise
from backends.commands import findings
from backends.model import events
from backends.model.readings import GpuReading
from tests.support.made_up import MadeUp, exact
from tui.reports.json_side import summary_json

TRACE = [41.9, 38.1, 33.1, 31.6, 30.9]


def found(duel):
    return {(finding.code, finding.side): finding for finding in findings(duel)}


def at_rates(a_rates, b_rates):
    duel = MadeUp()
    for number, (a, b) in enumerate(zip(a_rates, b_rates, strict=True), 1):
        duel.round_at(number, a, b)
    return duel


@pytest.mark.parametrize("rates", [TRACE, TRACE + [31.2, 30.8, 31.0] * 8])
def test_a_slide_is_caught_with_no_sensor(rates):
    assert "from 40.0 to 31." in found(at_rates(rates, [50] * len(rates)))["slowing_down", "a"].message


def test_noise_and_one_slow_run_are_no_slide():
    rng = random.Random(3)
    assert not any(slowdown([rng.gauss(50, 1.5) for _ in range(rng.randint(5, 30))]) for _ in range(300))
    assert slowdown([50, 49.9, 49.8, 49.7, 25]) is None


def test_an_outlier_is_a_note_that_names_its_round():
    (finding,) = findings(at_rates([50, 51, 30, 50, 49, 50], [50] * 6))
    assert (finding.code, finding.severity) == ("outlier", "note")
    assert finding.message.startswith("In round 3, A's decode speed was 30.0 tok/s")


def test_p95_is_the_slow_end_and_needs_twenty_runs():
    rates = list(range(31, 51))
    assert summarise(at_rates(rates[1:], rates[1:]), "a").p95(DECODE) is None
    summary = summarise(at_rates(rates, rates), "a")
    assert (summary.value(DECODE), summary.p95(DECODE)) == pytest.approx((40.5, 32))


def test_stalls_and_the_servers_overhead():
    duel = MadeUp()
    duel.run(times=[0.5, 0.52, 0.54, 0.94, 0.96, 1.0], prefill_ms=400, decode_ms=500)
    figures = summary_json(duel, "a").figures
    assert (figures["stalls"], figures["longest_gap_ms"], figures["overhead_ms"]) == pytest.approx((1, 400, 100))


def set_up(a, b, shares=(None, None)):
    duel = at_rates([50], [50])
    for side, setup, share in zip("ab", (a, b), shares, strict=True):
        duel.apply(events.SetupSeen(0, side, setup, share))
    return found(duel)


def test_what_is_unknown_on_one_side_is_no_difference():
    assert set_up({"threads": 4, "slots": 1}, {"slots": 1}) == {}


def test_other_weights_with_other_settings_are_a_warning_and_either_alone_a_note():
    weights = set_up({"quantisation": "F16"}, {"quantisation": "Q8_0"})["settings_differ", None]
    threads = set_up({"threads": 4}, {"threads": 8})["settings_differ", None]
    both = set_up({"quantisation": "F16", "threads": 4}, {"quantisation": "Q8_0", "threads": 8})[
        "settings_differ", None
    ]
    assert (weights.severity, threads.severity, both.severity) == ("note", "note", "warning")
    assert "m (F16) on A and m (Q8_0) on B" in weights.message
    assert "threads (A: 4; B: 8)" in threads.message


def test_a_model_partly_on_the_cpu_is_flagged_and_a_machine_without_a_gpu_is_not():
    assert set_up({}, {}, shares=(0.23, 1.0)).keys() == {("cpu_offload", "a")}


@pytest.mark.parametrize(("b_tokens", "differs"), [(36, True), (15, False)])
def test_templates_differ_only_where_the_count_does(b_tokens, differs):
    duel = MadeUp()
    duel.run("a", count=exact(15, template="{user}"))
    duel.run("b", count=exact(b_tokens, template="<s>{user}"))
    assert (("template_differs", None) in found(duel)) == differs


@pytest.mark.parametrize(
    ("a", "b", "char", "word"),
    [("one two", "one tea", 5, 2), ("one two", "one three", 5, 2), ("one", "one two", 3, 2), ("x", "y", 0, 1)],
)
def test_the_point_where_replies_part(a, b, char, word):
    duel = MadeUp()
    duel.run("a", times=[1], text=a)
    duel.run("b", times=[1], text=b)
    divergence = agreement.first_divergence(duel)
    assert (divergence.char, divergence.word) == (char, word)


@pytest.mark.parametrize(("second", "repeatable"), [({}, True), ({"text": "y"}, False), ({"marker": "[1] "}, None)])
def test_a_side_repeats_itself_only_as_judged_on_one_prompt(second, repeatable):
    duel = MadeUp()
    duel.run(round=1)
    duel.run(round=2, **second)
    assert agreement.repeatable(duel, "a") is repeatable


def test_a_loop_is_told_from_prose():
    texts = ("Well. " + "The lamp turns at night. " * 9, " ".join(f"Sentence {number}." for number in range(99)))
    assert [agreement.loops(MadeUp().run(times=[1], text=text)) for text in texts] == [True, False]


def test_a_slide_makes_no_outlier_of_the_healthy_run_and_longer_prompts_make_no_slide():
    assert found(at_rates(TRACE + [31.2, 30.8, 31.0] * 3, [50] * 14)).keys() == {("slowing_down", "a")}
    duel = MadeUp()
    for number, rate in enumerate(TRACE, 1):
        duel.round_at(number, rate, rate, prompt="word " * number)
    assert found(duel) == {}


@pytest.mark.parametrize(
    ("run", "hit"),
    [
        ({"times": (0.012, 0.03, 0.05)}, True),
        ({"times": (0.4, 0.42, 0.44)}, False),
        ({"cached_tokens": 900, "count": exact(2010, template="<user>{user}")}, True),
        ({"cached_tokens": 6, "count": exact(2010, template="<user>{user}")}, False),
    ],
)
def test_a_marker_does_not_excuse_a_cache_hit(run, hit):
    duel = MadeUp()
    duel.run(marker="[123456] ", prompt="word " * 2000, prompt_tokens=2010, output_tokens=3, **run)
    assert (("cached_prefill", "a") in found(duel)) == hit


@pytest.mark.parametrize(("temp_c", "thermal"), [(91, True), (60, False)])
def test_a_hardware_slowdown_is_heat_only_on_a_hot_card(temp_c, thermal):
    duel = MadeUp()
    duel.run(gpu=GpuReading(0, "card", temp_c, limits=("hardware",)))
    assert (("thermal_throttle", "a") in found(duel)) == thermal
