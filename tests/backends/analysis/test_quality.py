import math
import random

import pytest
from msgspec.structs import replace

from backends.commands import conditions_held
from backends.commands.quality.divergence import Pair, Token, compare, divergence
from backends.commands.quality.grades import measure, qualities
from backends.model import events
from backends.model.observations import Position, Usage
from backends.model.reasons import NoGradeCause
from backends.model.requests import user_prompt
from backends.protocols.logprobs import read_positions
from tests.support.made_up import exact
from tests.support.made_up_quality import DAMAGED, SAME, SHIFTED, folded, made_up_quality, quality_events, run_events


def listed(chances, token=None):
    top = tuple(each if isinstance(each, bytes) else each.encode() for each in chances)
    return Position(token.encode() if token else top[0], top, tuple(map(math.log, chances.values())))


def pair(a, b):
    made = [*quality_events(SAME, prompts=1)[:4], *run_events(1, "a", 1, a), *run_events(2, "b", 1, b)]
    return compare(*folded(made).runs)


def test_what_is_not_in_both_lists_is_one_bucket():
    a, b = listed({"x": 0.6, "y": 0.2, "z": 0.1}), listed({"x": 0.5, "y": 0.4, "w": 0.05})
    assert divergence(a, b) == pytest.approx(0.6 * math.log(1.2) + 0.2 * math.log(0.5) + 0.2 * math.log(2))


def test_lists_with_nothing_in_common_are_far_apart():
    assert divergence(listed({"x": 0.9, "y": 0.01}), listed({"v": 0.9, "w": 0.01})) > 3


def test_the_fork_is_the_last_position_and_a_near_tie_is_told_from_a_disagreement():
    same = listed({"A": 0.9, "B": 0.05})
    tie = pair((same, listed({"x": 0.4, "y": 0.39}), same), (same, listed({"y": 0.4, "x": 0.39}), same))
    assert (tie.fork.shared, tie.fork.near_tie, len(tie.kls), len(tie.tokens)) == ("A", True, 2, 3)
    assert not pair((listed({"x": 0.9, "y": 0.05}),), (listed({"y": 0.5, "x": 0.49}),)).fork.near_tie


def test_a_token_that_a_penalty_chose_ends_the_comparison_and_is_no_fork():
    chances = {"x": 0.5, "y": 0.45}
    compared = pair((listed(chances),) * 2, (listed(chances, "y"),) * 2)
    assert (compared.fork, compared.kls) == (None, [0])


def test_a_character_of_two_tokens_lines_up_however_the_engine_spells_it():
    last, after = {b"\x99\x82": 0.6, b"\x8c": 0.1}, listed({"!": 0.7, ".": 0.2})
    llama = (listed(last, "🙂"), after)
    vllm = (listed({b"\xf0\x9f": 0.5, b"\n": 0.3}), listed(last), after)
    lost = {"token": "\ufffd\ufffd", "bytes": [239, 191, 189] * 2, "logprob": -0.5}
    ollama = (*read_positions({"logprobs": [lost | {"top_logprobs": [lost, lost]}] * 2}, "🙂"), after)
    assert [[each.kl for each in pair(llama, other).tokens] for other in (vllm, ollama)] == [[0, 0], [None, 0]]


@pytest.mark.parametrize(
    "given", [7, "x", [None], [{"bytes": [999], "top_logprobs": [{"logprob": "x"}]}], {"tokens": [1]}]
)
def test_logprobs_of_any_shape_are_read_without_an_error(given):
    assert all(len(each.logprobs) < 2 for each in read_positions({"logprobs": given}, ""))


def with_lists(logprobs):
    return lambda end: replace(end, positions=tuple(replace(each, logprobs=logprobs) for each in end.positions))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (with_lists((0,) * 20), NoGradeCause.FALSE_LOGPROBS),
        (with_lists((0, *(-9999,) * 19)), NoGradeCause.FALSE_LOGPROBS),
        (with_lists((-0.3, -0.5, *(-9,) * 18)), NoGradeCause.FALSE_LOGPROBS),
        (lambda end: replace(end, positions=end.positions[::2]), NoGradeCause.MISSING_LOGPROBS),
        (lambda end: replace(end, usage=Usage(30, draft_tokens=9)), NoGradeCause.SPECULATIVE),
    ],
)
def test_logprobs_that_cannot_be_real_give_no_figure(spoil, reason):
    made = [spoil(each) if isinstance(each, events.RunEnded) else each for each in quality_events(SAME, prompts=5)]
    quality = qualities(folded(made))["b"]
    assert (quality.outcome, quality.reason, quality.kl, quality.top1) == ("unknown", reason, None, None)


def test_a_gate_on_shifted_fails_a_damaged_side_too():
    gates = ("quality_shifted", "quality_damaged", "undecided", "slower")
    held = [tuple(conditions_held(made_up_quality(noise), gates)) for noise in (SAME, SHIFTED, DAMAGED)]
    assert held == [(), gates[:1], gates[:2]]


def test_the_interval_covers_the_true_mean_although_divergences_are_skewed_and_end_replies():
    chance = random.Random(1)

    def prompt():
        scale, kls = chance.lognormvariate(-3.5, 0.6), []
        while len(kls) < 32 and not (kls and chance.random() < 0.05 + kls[-1]):
            kls.append(scale * chance.gammavariate(0.6, 1 / 0.6))
        return Pair(None, None, tuple(Token("", kl) for kl in kls), None)

    true = measure([prompt() for _ in range(10_000)]).kl
    covered = 0
    for _ in range(300):
        prompts = [prompt() for _ in range(36)]
        covered += all(each.low <= true <= each.high for each in (measure(prompts[:n]) for n in (9, 18, 27, 36)))
    assert covered >= 0.94 * 300


@pytest.mark.parametrize("floor", [0.1, 0.3, 1.0])
@pytest.mark.slow
def test_a_side_as_noisy_as_a_is_never_graded_worse(floor):
    duels = (made_up_quality(floor, floor=floor, seed=seed, prompts=9, tokens=10) for seed in range(20))
    assert {qualities(duel)["b"].outcome for duel in duels} <= {"same", "unknown"}


def test_noise_hides_a_shift_and_says_so_but_does_not_hide_damage():
    hidden, damaged = qualities(made_up_quality(0.2, 4, floor=0.2)).values()
    assert (hidden.reason, damaged.outcome) == (NoGradeCause.NOISY, "damaged")


def test_a_slight_floor_from_a_few_prompts_does_not_hide_a_shift():
    duels = (made_up_quality(SHIFTED, floor=0.06, seed=seed, prompts=4, tokens=8) for seed in range(20))
    assert {qualities(duel)["b"].outcome for duel in duels} == {"shifted"}


def test_the_count_of_a_prompt_with_an_empty_reply_still_shows_another_vocabulary():
    made, said = quality_events(SAME, prompts=1, ended=False), (listed({"x": 0.9, "y": 0.05}),)
    made += [events.PromptAdded(4, 2, user_prompt("17 + 26")), *run_events(4, "a", 2, said)]
    made += [
        replace(each, status="empty") if isinstance(each, events.RunEnded) else each
        for each in run_events(5, "b", 2, (), count=exact(40), prompt_tokens=40)
    ]
    assert qualities(folded(made))["b"].reason is NoGradeCause.VOCABULARIES
