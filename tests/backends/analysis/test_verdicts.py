import random

import pytest

from backends.analysis.findings import findings
from backends.analysis.gate import conditions_held
from backends.analysis.verdicts import verdicts
from backends.duel.plan import Plan
from backends.duel.stopping import enough
from backends.readings import GpuReading
from backends.workloads import find_workload
from tests.support.made_up import MadeUp, exact
from tests.support.simulation import MACHINES, called, false_winners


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


@pytest.mark.parametrize("keys", [{"count": exact(900), "context": 512, "prompt_tokens": 512}, {"repeated": 11}])
def test_a_cut_or_cached_prompt_voids_all_but_decode(keys):
    duel = rounds(50, 100)
    duel.run("a", 9, **keys)
    assert outcomes(duel) == dict.fromkeys(("ttft_ms", "prefill_tps", "total_ms"), "undecided") | {"decode_tps": "b"}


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
    duel, soak = rounds(50, 60), Plan((), workload=find_workload("soak", None))
    assert [enough(Plan(()), duel, 8, 10), enough(soak, duel, 99, 10), enough(soak, duel, 8, 300)] == [
        True,
        False,
        True,
    ]
    assert not enough(Plan(()), rounds(50, 50, noise=0.1), 8, 10)


def test_a_clean_comparison_has_no_finding():
    assert findings(rounds(50, 50)) == []


def test_the_gate_names_what_held():
    asked = ["slower", "undecided", "truncated"]
    assert conditions_held(rounds(50, 40), asked) == {"slower": "B decodes at 0.80 times A's speed."}
    assert conditions_held(rounds(50, 40, count=2), asked).keys() == {"undecided"}
    assert conditions_held(rounds(50, 60), asked) == {}


@pytest.mark.parametrize("machine", MACHINES)
def test_identical_servers_get_a_winner_at_most_one_time_in_twenty(machine):
    assert max(false_winners(MACHINES[machine], trials=500).values()) <= 0.05


def test_a_five_percent_gap_is_called_within_fifteen_rounds():
    assert called(MACHINES["plain noise"], trials=500) >= 0.9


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
