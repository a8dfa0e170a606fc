"""Verdicts over starts, on figures other than decode speed, and on each prompt; and when rounds end early."""

import random
import re

import pytest

from backends.analysis.fail_on import duel_gaps
from backends.analysis.findings.hardware import slowdown_of
from backends.analysis.speed import metrics
from backends.analysis.speed.figures import DECODE, LOAD, MEMORY
from backends.analysis.speed.judging import Undecided
from backends.analysis.speed.outlook import MOST_ROUNDS, outlook
from backends.analysis.speed.stalls import stalling
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import rule_for, verdict
from backends.commands import conditions_held
from backends.commands.bisect.steps import BisectPart, BisectStep, Candidate, Search
from backends.commands.compare import matches
from backends.commands.tune.ranking import Visit
from backends.commands.tune.ties import challenger
from backends.duel.plan import Plan
from backends.duel.stopping import Move, next_move
from backends.model import events
from backends.model.readings import CpuReading, MemoryReading
from backends.model.reasons import Missing, MissingCause
from backends.prompts.workloads import find_workload
from tests.support import simulation
from tests.support.made_up import MadeUp
from tui.commands.compare.report import change_table
from tui.reports.content import report_of
from tui.reports.view import headline

STARTED = simulation.STARTED["3% between starts"]
OWN = {"own_servers": {"a": 0, "b": 1}, "restarts": True}
AUTO = Plan(rounds=None)


def played(*ratios_by_start, rounds=4, noise=0.003, **started):
    duel, rng, number = MadeUp(**started), random.Random(1), 0
    for start, ratio in enumerate(ratios_by_start):
        if start:
            duel.apply(events.Restarted(0))
        for _ in range(rounds):
            number += 1
            duel.round_at(number, 50 * rng.gauss(1, noise), 50 * ratio * rng.gauss(1, noise))
    return duel


def loaded(*loads_ms, **started):
    """A round for each pair of loads."""
    duel = MadeUp(**OWN | started)
    for number, both in enumerate(loads_ms, 1):
        if number > 1:
            duel.apply(events.Restarted(0))
        for side, ms in zip("ab", both, strict=True):
            duel.apply(events.RunStarted(0, 0, side, 0, "probe", 0))
            duel.apply(events.ColdStarted(0, side, ms))
        duel.round_at(number, 50, 50)
    duel.apply(events.DuelEnded(0))
    return duel


@pytest.mark.slow
def test_with_three_per_cent_between_starts_false_results_are_rare_and_a_tenth_is_found():
    assert max(simulation.false_winners(STARTED, trials=100).values()) <= 0.05
    assert simulation.false_effects(STARTED, trials=30) <= 0.05
    assert simulation.called(STARTED, trials=100, gap=0.1) >= 0.9
    assert set(simulation.starts_taken(STARTED, trials=20, gap=1)) == {2}


def test_one_start_names_no_winner_and_asks_for_another():
    duel = played(2, **OWN)
    assert verdict(duel, DECODE).cause is Undecided.ONE_START
    assert next_move(AUTO, duel, 4, 0) is Move.RESTART
    assert verdict(played(2, 2, **OWN), DECODE).outcome == "b"


def test_a_start_that_disagrees_is_not_left_out_as_outliers():
    judged = verdict(played(2, 2, 2, 1, **OWN), DECODE)
    assert (judged.outlier_rounds, judged.starts, judged.outcome) == ((), 4, "undecided")


def test_no_start_is_spent_where_the_sides_are_the_same():
    duel = played(1, rounds=6, **OWN)
    assert next_move(AUTO, duel, 6, 0) is Move.STOP
    assert headline(duel).endswith("in one start.")


def test_work_that_cannot_be_restarted_has_a_winner_only_beyond_a_starts_luck():
    soak = OWN | {"restarts": False}
    assert [verdict(played(ratio, rounds=8, **soak), DECODE).outcome for ratio in (1.06, 1.3)] == ["undecided", "b"]


def test_a_small_gap_between_running_servers_is_about_those_processes():
    assert headline(played(1.06, rounds=8)).endswith("for these running processes.")
    assert "processes" not in headline(played(1.5, rounds=8))


def test_the_figures_that_were_asked_for_share_the_chance_of_a_false_winner():
    duel = played(1, on=("decode", "prefill", "load"), shared_by=2)
    assert (rule_for(duel, DECODE, "b").comparisons, rule_for(duel, MEMORY, "b").comparisons) == (6, 2)


def test_first_loads_get_no_verdict_and_later_ones_do():
    once = loaded((1200, 4200))
    assert verdict(once, LOAD).ratio is None and "--on load gives one" in report_of(once).summary[0]
    # A read the file from disk.
    cold = loaded((9000, 1200), (1200, 1250), (1230, 1180), (1190, 1210), on=("load",))
    assert verdict(cold, LOAD).ratio == pytest.approx(1, abs=0.02) and not conditions_held(cold, ["slower"])
    slow = [(1200, 4200), (1200, 4250), (1230, 4180)]
    assert "B loses on load time (3.5 times as long)." in headline(loaded(*slow))
    assert not conditions_held(loaded(*slow), ["slower"])
    assert "load time is 247% higher" in conditions_held(loaded(*slow, on=("load",)), ["slower"])["slower"]


@pytest.mark.parametrize(
    ("reading", "total"),
    [
        (MemoryReading(100, vram_bytes=50), 150),
        (MemoryReading(100, vram_missing=Missing(MissingCause.NO_GPU)), 100),
        (MemoryReading(100, vram_missing=Missing(MissingCause.UNIFIED_MEMORY), footprint_bytes=400), 400),
        (MemoryReading(100, vram_missing=Missing(MissingCause.NOT_REPORTED)), None),
    ],
)
def test_vram_that_cannot_be_read_is_not_taken_for_none(reading, total):
    duel = MadeUp()
    run = duel.run()
    duel.apply(events.SensorsRead(0, CpuReading(), {"a": reading}))
    assert metrics.memory_bytes(run) == total


def test_each_prompt_has_its_own_ratio_beside_the_blend():
    duel, rng = MadeUp(), random.Random(1)
    for number in range(1, 13):
        prompt, ratio = ("code", 0.58) if number % 2 else ("poem", 0.89)
        duel.round_at(number, 50, 50 * ratio * rng.gauss(1, 0.002), prompt=prompt)
    rows = report_of(duel).sections["By prompt: decode speed"].rows
    assert [(row.cells[0], row.cells[2][:4], row.cells[3]) for row in rows] == [
        ("1 code", "−42%", "slower"),
        ("2 poem", "−11%", "slower"),
    ]


def test_the_check_of_a_long_draft_is_no_stall():
    """Steps of 20 ms, and twice a check of 32 drafted tokens that takes 300 ms."""
    times = [0.5]
    for step in range(40):
        is_check = step in (10, 30)
        times.append(times[-1] + (0.3 if is_check else 0.02))
        times += [times[-1]] * (15 if is_check else 0)
    counts = {"output_tokens": len(times), "accepted_draft_tokens": 30}
    assert metrics.stalls(MadeUp().run(times=times, draft_tokens=64, **counts)) == 0
    assert metrics.stalls(MadeUp().run(times=times, output_tokens=len(times))) == 2


def test_the_forecast_is_about_when_the_verdict_comes():
    limit = {"time_limit_s": 1e9}
    ahead = outlook(played(1.08, rounds=4, noise=0.02, **limit))
    came = next(n for n in range(4, MOST_ROUNDS) if verdict(played(1.08, rounds=n, noise=0.02), DECODE).has_winner)
    assert abs(4 + ahead.rounds - came) <= 3
    assert outlook(played(1.08, rounds=4, noise=0.02)) is None


def test_a_hopeless_duel_ends_early_and_says_what_was_ruled_out():
    duel = simulation.duel(random.Random(3), simulation.Machine(noise=0.1), gap=0)
    assert len(duel.measured("a")) < MOST_ROUNDS - 2
    duel.apply(events.VerdictOutOfReach(0))
    assert verdict(duel, DECODE).cause is Undecided.OUT_OF_REACH
    experiment = MadeUp().with_parts([duel])
    assert "too noisy to decide within the limit; any gap is under " in headline(experiment)


def test_a_third_combination_challenges_a_tie_only_if_it_is_better_on_what_matters_most():
    holder = {"ttft_ms": 400, "memory_bytes": 9e9}
    leaner_but_slower, quicker = {"ttft_ms": 900, "memory_bytes": 1e9}, {"ttft_ms": 100, "memory_bytes": 9e9}
    assert challenger(MadeUp(), holder, [leaner_but_slower, quicker]) == 1
    assert challenger(MadeUp(), holder, [leaner_but_slower, holder]) is None


@pytest.mark.parametrize(("ratio", "fails"), [(0.5, True), (0.95, False), (2, False)])
def test_a_large_loss_that_lacks_only_its_second_start_does_not_pass_the_gate(ratio, fails):
    duel = played(ratio, rounds=6, **OWN)
    assert verdict(duel, DECODE).cause is Undecided.ONE_START
    assert [gap.fails for gap in duel_gaps(duel) if gap.condition == "slower"] == [fails]


def test_rounds_too_few_to_send_each_kind_twice_still_get_a_second_start():
    mixed = find_workload("mixed", "", False)
    moves = [next_move(Plan(rounds=rounds, workload=mixed), played(2, rounds=2, **OWN), 2, 0) for rounds in (5, 10)]
    assert moves == [Move.RESTART, Move.ROUND]


def test_many_rounds_get_no_more_than_fifteen_starts():
    plan, ratios = Plan(rounds=100), [1.1, 0.9] * 8
    moves = [next_move(plan, played(*ratios[:count], rounds=2, **OWN), 2 * count, 0) for count in (14, 15)]
    assert moves == [Move.RESTART, Move.ROUND]


def test_the_forecast_counts_the_prompts_that_are_left_after_thirty_rounds():
    duel = played(1, rounds=MOST_ROUNDS, noise=0.2, time_limit_s=1e9, prompts=MOST_ROUNDS + 10)
    round_s = 2000
    assert outlook(duel).seconds == pytest.approx(10 * round_s, rel=0.05)


def test_slow_starts_are_neither_stalls_nor_a_slide_but_a_fall_within_starts_is():
    unlucky = played(1.01, 1, 0.8, 0.79, 0.78, rounds=2, noise=0, **OWN)
    assert not stalling(unlucky).stalled
    assert slowdown_of(played(1, 0.94, 0.88, 0.82, rounds=2, noise=0, **OWN), "b") is None
    heating = MadeUp(**OWN)
    for number in range(1, 9):
        heating.round_at(number, 50, 50 * 0.97**number)
        if number % 2 == 0:
            heating.apply(events.Restarted(0))
    assert slowdown_of(heating, "b")


def test_the_load_of_a_running_server_is_no_match_for_a_start_of_the_same_engine():
    duel = loaded(*[(1200, 4200)] * 4, on=("load",), own_servers={"b": 1})
    assert verdict(duel, LOAD).cause is Unfair.SERVER_START and "only B's load includes" in headline(duel)


def test_a_side_that_fails_leaves_the_others_their_table_by_prompt():
    duel = MadeUp(urls=("http://a", "http://b", "http://c"))
    for number, prompt in enumerate(("code", "poem"), 1):
        for side, status in zip("abc", ("ok", "ok", "error"), strict=True):
            duel.run(side, number, prompt=prompt, status=status, output_tokens=3)
    assert [row.cells[2] for row in report_of(duel).sections["By prompt: decode speed"].rows] == ["0%", "0%"]


@pytest.mark.parametrize(
    ("on", "said"),
    [("load", "has 4.0 times the load time of OLD"), ("decode", "NEW loses on load time (4.0 times as long).")],
)
def test_two_recordings_are_compared_on_load(on, said):
    old, new = (loaded(*[(1200 + turn, ms + turn) for turn in range(8)], on=(on,)) for ms in (1200, 4815))
    table = change_table({"old": ("1", old), "new": ("2", new)}, matches(old, new, 0.03))
    assert said in table.renderables[1].plain


@pytest.mark.parametrize(("kind", "has_one"), [("ends", True), ("search", False)])
def test_a_step_of_a_bisect_waits_for_no_verdict_and_so_has_no_forecast(kind, has_one):
    step = BisectPart(kind, "v2", BisectStep(kind, 0, 1))
    assert bool(outlook(played(1, noise=0.1, time_limit_s=1e9, step=step))) is has_one


@pytest.mark.parametrize("on", ["memory", "decode"])
def test_any_gap_in_the_memory_of_running_servers_is_about_those_processes(on):
    duel = MadeUp(on=(on,))
    for number in range(1, 7):
        for side, size in (("a", 2**30), ("b", 2**31)):
            duel.run(side, number, output_tokens=3)
            reading = MemoryReading(size + number, vram_missing=Missing(MissingCause.NO_GPU))
            duel.apply(events.SensorsRead(0, CpuReading(), {side: reading}))
    duel.apply(events.DuelEnded(0))
    assert re.search(r"2\.0+ times", headline(duel)) and "for these running processes" in headline(duel)


def test_a_bisect_that_blames_no_build_names_the_figures_that_it_left_open():
    search = Search("decode,load", (Candidate("v1"), Candidate("v2")), 0.03, "key")
    step = BisectPart("ends", "v2", BisectStep("ends", 0, 1), search)
    duel = loaded(*[(1000, 1300), (1200, 900)] * 3, on=("decode", "load"), step=step)
    assert "v2 is no worse than v1 in decode speed" in headline(duel)
    assert "No verdict on load time: too early to tell" in headline(duel)


def test_a_sweep_does_not_call_it_a_tie_when_the_leading_figure_is_only_undecided():
    settings, parts = [{"seed": 1}, {"seed": 2}], []
    for own in settings:
        parts.append(MadeUp(urls=("http://a",), step=Visit("seed", {"a": own}, {"seed": [1, 2]})))
        parts[-1].round_at(1, 50 + own["seed"])
    duel = MadeUp(step=Visit("seed", dict(zip("ab", settings, strict=True))))
    for number, tps in enumerate([45, 55] * 4, 1):
        duel.run("a", number, [0.1 + index / 50 for index in range(3)], output_tokens=3)
        duel.run("b", number, [0.4 + number / 1000 + index / tps for index in range(3)], output_tokens=3)
    said = headline(MadeUp().with_parts([part.duel for part in (*parts, duel)]))
    assert said.startswith("Best: seed=1, as it wins on TTFT. It cannot be told apart from seed=2 in decode speed; any")


def test_the_two_prompts_of_a_short_start_do_not_outweigh_the_rest_of_a_file():
    duel = MadeUp(**OWN)
    for number in range(1, 21):
        duel.round_at(number, 50, 25 if number <= 2 else 28, prompt=f"prompt {number}")
        if number == 2:
            duel.apply(events.Restarted(0))
    judged = verdict(duel, DECODE)
    assert judged.ratio == pytest.approx(0.5**0.1 * 0.56**0.9) and judged.outcome == "a"


def test_two_single_rounds_that_agree_are_no_winner_as_their_noise_is_not_known():
    assert verdict(played(1.25, 1.25, rounds=1, **OWN), DECODE).outcome == "undecided"
    assert verdict(played(1.25, 1.25, rounds=2, **OWN), DECODE).outcome == "b"
