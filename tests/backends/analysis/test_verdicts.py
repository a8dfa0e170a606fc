import random

import pytest

from backends.analysis.replies.agreement import first_divergence, repeats_marker
from backends.analysis.speed.metrics import cache_hit
from backends.analysis.speed.verdicts import verdicts
from backends.commands import conditions_held, conditions_unchecked, findings
from backends.duel.plan import Plan, new_marker
from backends.model.readings import GpuReading
from backends.prompts.workloads import find_workload
from tests.support.made_up import MadeUp, exact
from tests.support.simulation import MACHINES, NOISY_MACHINES, called, false_winners, should_stop
from tui.reports.view import headline


def rounds(a_tps, b_tps, count=8, noise=0.003, duel=None, **keys):
    duel, rng = duel or MadeUp(), random.Random(1)
    for number in range(1, count + 1):
        duel.round_at(number, a_tps * rng.gauss(1, noise), b_tps * rng.gauss(1, noise), **keys)
    return duel


def outcomes(duel):
    return {key: verdict.outcome for key, verdict in verdicts(duel).items()}


@pytest.mark.parametrize(("b_tps", "outcome"), [(60, "b"), (40, "a"), (50.5, "same")])
def test_the_ratio_is_b_over_a(b_tps, outcome):
    verdict = verdicts(rounds(50, b_tps))["decode_tps"]
    assert verdict.outcome == outcome
    assert verdict.low < b_tps / 50 < verdict.high


def test_less_time_is_better():
    assert outcomes(rounds(50, 100))["total_ms"] == "b"


@pytest.mark.parametrize("keys", [{"count": 3}, {"loaded": True}, {"purpose": "warmup"}])
def test_too_few_clean_rounds_decide_nothing(keys):
    verdict = verdicts(rounds(50, 100, **keys))["decode_tps"]
    assert (verdict.outcome, verdict.low, verdict.reason) == ("undecided", None, "too few rounds")


def test_a_cached_prompt_voids_all_but_decode():
    duel = rounds(50, 100)
    duel.run("a", 9, repeated=11)
    found = outcomes(duel)
    assert found["decode_tps"] == "b"
    assert {found[key] for key in ("ttft_ms", "prefill_tps", "total_ms")} == {"undecided"}


def test_a_truncated_side_wins_nothing_and_fails_no_gate():
    duel = rounds(100, 50)
    duel.run("a", 9, count=exact(900), context=512, prompt_tokens=512)
    assert {(each.outcome, each.reason) for each in verdicts(duel).values()} == {
        ("undecided", "A's prompt was truncated")
    }
    assert conditions_held(duel, ["slower"]) == {}
    assert "truncated" in conditions_unchecked(duel, ["slower"])["slower"].reason


@pytest.mark.parametrize(("b_context", "outcome"), [(4096, "undecided"), (512, "a")])
def test_a_context_shift_voids_decode_speed_unless_both_sides_have_it(b_context, outcome):
    duel = rounds(100, 50)
    for side, context, tps in (("a", 512, 100), ("b", b_context, 50)):
        times = [0.1 + index / tps for index in range(20)]
        duel.run(side, 9, times, count=exact(500), context=context, prompt_tokens=500, output_tokens=20)
    assert outcomes(duel)["decode_tps"] == outcome


@pytest.mark.parametrize(
    ("read", "cached", "repeated", "hit"), [(12, 3, 5, False), (9000, 90, 400, False), (12, 11, 16, True)]
)
def test_reuse_that_cannot_move_the_figure_is_no_cache_hit(read, cached, repeated, hit):
    prompt, count = "Hi" * max(1, read - 11), exact(read, template="{user}" * (1 + 20 * (read > 12)))
    keys = {"marker": new_marker(), "prompt_tokens": read, "cached_tokens": cached, "repeated": repeated}
    assert cache_hit(MadeUp().run(prompt=prompt, count=count, **keys)) is hit


@pytest.mark.parametrize("noise", [0.0005, 0.004, 0.01])
@pytest.mark.parametrize("b_tps", [51.2, 48.8])
def test_a_steady_gap_inside_the_tolerance_has_no_winner(b_tps, noise):
    assert outcomes(rounds(50, b_tps, count=30, noise=noise))["decode_tps"] in ("same", "undecided")


def stalling_rounds(count, slow_b, slow_a=(), b_tps=50, prompt=lambda number: "Hi"):
    duel, rng = MadeUp(), random.Random(1)
    for number in range(1, count + 1):
        a, b = (
            tps * rng.gauss(1, 0.02) * (0.6 if number in slow else 1) for tps, slow in ((50, slow_a), (b_tps, slow_b))
        )
        duel.round_at(number, a, b, prompt=prompt(number))
    return duel


def test_one_slow_run_does_not_hide_a_gap():
    duel = stalling_rounds(10, {4}, b_tps=54)
    verdict = verdicts(duel)["decode_tps"]
    assert (verdict.outcome, verdict.outlier_rounds, round(verdict.ratio, 1)) == ("b", (4,), 1.1)
    assert headline(duel).endswith("without outlying round 4.")


@pytest.mark.parametrize(("b_tps", "outcome"), [(55, "undecided"), (50, "undecided"), (40, "a")])
def test_a_side_is_not_excused_a_third_of_its_rounds(b_tps, outcome):
    duel = MadeUp()
    for number in range(1, 10):
        duel.round_at(number, 50, b_tps * (1 + number / 2000) * (0.87 if number % 3 == 0 else 1))
    assert outcomes(duel)["decode_tps"] == outcome
    assert "stalls_often" in conditions_unchecked(stalling_rounds(9, {3, 6, 9}), ["stalls_often"])


def test_a_prompt_on_which_one_side_is_slow_is_no_outlier():
    duel = stalling_rounds(24, {6, 12, 18, 24}, prompt=lambda number: f"Prompt {number % 6}")
    verdict = verdicts(duel)["decode_tps"]
    assert (verdict.outlier_rounds, verdict.outcome != "same") == ((), True)


@pytest.mark.parametrize(
    ("slow_b", "slow_a", "sides"),
    [({2, 5, 9, 11}, (), ["b"]), ((), {1, 2, 4, 6, 7, 9, 12}, ["a"]), ({2, 5}, (), []), ({2, 5, 9, 11}, {2, 5, 9}, [])],
)
def test_a_side_that_stalls_clearly_more_often_is_named(slow_b, slow_a, sides):
    found = findings(stalling_rounds(12, slow_b, slow_a))
    assert [each.side for each in found if each.code == "stalls_often"] == sides


def test_automatic_rounds_go_on_while_one_side_may_be_stalling():
    assert [should_stop(Plan(), stalling_rounds(12, slow, b_tps=60), 12, 10) for slow in ({3}, {3, 7})] == [
        True,
        False,
    ]


def test_a_gate_that_nothing_could_show_is_not_called_checked():
    duel = rounds(50, 60, count=2)
    asked = ["outputs_differ", "slower", "thermal_throttle", "needle_missed", "undecided"]
    assert conditions_unchecked(duel, asked).keys() == {"slower", "thermal_throttle", "needle_missed"}


def test_an_echo_of_the_marker_is_no_difference_between_replies():
    duel = MadeUp()
    for side, text in (("a", "(ref 482913)\nYes."), ("b", "Yes.")):
        duel.run(side, times=[0.1], text=text, marker="(ref 482913)\n\n", stop="stop")
    assert ([repeats_marker(run) for run in duel.runs], first_divergence(duel)) == ([True, False], None)


def test_replies_of_different_lengths_void_total_time():
    duel = rounds(50, 100)
    duel.run("a", 9, output_tokens=30)
    duel.run("b", 9, output_tokens=3)
    assert verdicts(duel)["total_ms"].reason == "the replies differ in length"


@pytest.mark.parametrize(
    ("limit", "code", "severity", "outcome"),
    [("thermal", "thermal_throttle", "warning", "undecided"), ("power", "power_cap", "note", "b")],
)
def test_heat_voids_a_verdict_and_a_power_cap_does_not(limit, code, severity, outcome):
    duel = rounds(50, 100, gpu=GpuReading(0, "card", 91, 1395, limits=(limit,)))
    assert [(finding.code, finding.side, finding.severity) for finding in findings(duel)] == [(code, None, severity)]
    assert outcomes(duel)["decode_tps"] == outcome


@pytest.mark.parametrize(
    ("urls", "outcome"), [(("http://a:1", "http://a:2"), "undecided"), (("http://a", "http://b"), "b")]
)
def test_parallel_mode_is_fair_only_on_two_machines(urls, outcome):
    assert outcomes(rounds(50, 100, duel=MadeUp("parallel", urls=urls)))["decode_tps"] == outcome


def test_automatic_rounds_stop_at_a_verdict_but_a_soak_does_not():
    duel, soak = rounds(50, 60), Plan(workload=find_workload("soak", None))
    assert [should_stop(Plan(), duel, 8, 10), should_stop(soak, duel, 99, 10), should_stop(soak, duel, 8, 300)] == [
        True,
        False,
        True,
    ]
    assert not should_stop(Plan(), rounds(50, 50, noise=0.1), 8, 10)


def test_a_clean_comparison_has_no_finding():
    assert findings(rounds(50, 50)) == []


def test_the_gate_names_what_held():
    asked = ["slower", "undecided", "truncated"]
    assert conditions_held(rounds(50, 40), asked) == {"slower": "B's decode speed is 20% lower than A's."}
    assert conditions_held(rounds(50, 40, count=2), asked).keys() == {"undecided"}
    assert conditions_held(rounds(50, 60), asked) == {}


@pytest.mark.parametrize("machine", MACHINES | NOISY_MACHINES)
@pytest.mark.slow
def test_identical_servers_get_a_winner_at_most_one_time_in_twenty(machine):
    assert max(false_winners((MACHINES | NOISY_MACHINES)[machine], trials=150).values()) <= 0.05


@pytest.mark.parametrize("machine", ["plain noise", "outliers in 5% of runs"])
@pytest.mark.slow
def test_a_gap_past_the_tolerance_is_called_and_one_inside_it_seldom(machine):
    assert called(MACHINES[machine], trials=150, within=15) >= 0.92
    assert called(MACHINES[machine], trials=150, gap=0.02) <= 0.1


def test_chunk_counts_give_no_verdict_unless_the_chunks_are_the_same():
    assert outcomes(rounds(50, 100, output_tokens=None))["decode_tps"] == "b"
    duel = MadeUp()
    for number in range(1, 9):
        duel.run("a", number, [0.1, 0.5], text="word " * 4)
        duel.run("b", number, [0.1 * step for step in range(1, 9)], text="word ")
    verdict = verdicts(duel)["decode_tps"]
    assert (verdict.outcome, verdict.ratio, verdict.reason) == ("undecided", None, "a server gives no token count")


def test_a_side_that_never_finished_is_the_reason_for_no_verdict():
    duel = MadeUp()
    duel.run("a")
    duel.run("b", status="error")
    assert {judged.reason for judged in verdicts(duel).values()} == {"B failed"}
