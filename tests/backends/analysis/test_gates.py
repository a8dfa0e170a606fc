"""A condition of --fail-on that could not be checked at all fails. One that had no clear answer does not."""

import pytest

from backends.commands import conditions_unchecked
from tests.support.made_up import MadeUp, exact


def fails(duel, condition):
    gap = conditions_unchecked(duel, [condition]).get(condition)
    return gap and gap.fails


def rounds_of(*speeds_of_b, **keys):
    duel = MadeUp(urls=("http://h:1", "http://h:2"), **keys)
    for number, speed in enumerate(speeds_of_b, 1):
        duel.round_at(number, 50, speed)
    return duel


@pytest.mark.parametrize(
    ("duel", "expected"),
    [
        (rounds_of(50, 50.1, 50, 50.1, 50), None),
        (rounds_of(45, 55, 47, 53, 50), False),
        (rounds_of(25, 25), True),
        (rounds_of(25, 25.1, 25, 25.1, 25, mode="parallel"), True),
    ],
    ids=["the same", "too early to tell", "too few rounds", "void"],
)
def test_slower(duel, expected):
    assert fails(duel, "slower") is expected


@pytest.mark.parametrize(("counted", "expected"), [((10, 10), None), ((10, None), False), ((None, None), True)])
def test_truncated_needs_one_checked_prompt(counted, expected):
    duel = MadeUp(urls=("http://a",))
    for number, read in enumerate(counted, 1):
        duel.run("a", number, count=exact(10), prompt_tokens=read)
    assert fails(duel, "truncated") is expected


@pytest.mark.parametrize(("rounds", "expected"), [(3, True), (5, False), (8, None)])
def test_stalls_need_the_rounds_that_could_show_them(rounds, expected):
    assert fails(rounds_of(*[50] * rounds), "stalls_often") is expected


@pytest.mark.parametrize("condition", ["count_mismatch", "tokens_differ", "generic_build", "template_differs"])
def test_a_server_with_no_count_log_or_render_passes_no_gate_that_needs_one(condition):
    duel = MadeUp()
    duel.round_at(1, 50, 50, output_tokens=None)
    assert fails(duel, condition) is True
