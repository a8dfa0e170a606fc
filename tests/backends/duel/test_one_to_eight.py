from backends.analysis.metrics import DECODE
from backends.analysis.verdicts import Undecided, pairs, verdict
from backends.duel.comparison import Comparison
from backends.model.requests import SIDES, Timeouts
from tests.support.driving import play_in, target


def comparison_of(*servers):
    return Comparison(dict(zip(SIDES, map(target, servers), strict=False)), Timeouts(), save=False)


def test_a_side_that_keeps_failing_is_left_out_and_the_others_go_on(serve, dead_url):
    with comparison_of(serve(), dead_url, serve()) as comparison:
        duel = play_in(comparison, rounds=None, tolerance=0.9)
    assert (len(duel.measured("b")), verdict(duel, DECODE).cause) == (2, Undecided.FAILED)
    assert len(pairs(duel, "c")) > 2


def test_noise_makes_two_sides_of_one_and_the_next_duel_has_one_again(serve):
    with comparison_of(serve()) as comparison:
        duels = [play_in(comparison, noise=noise) for noise in (True, False)]
    assert [[(run.side, run.ok) for run in duel.runs] for duel in duels] == [[("a", True), ("b", True)], [("a", True)]]
