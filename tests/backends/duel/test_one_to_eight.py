from backends.analysis.speed.figures import DECODE
from backends.analysis.speed.judging import Undecided
from backends.analysis.speed.pairing import pairs
from backends.analysis.speed.verdicts import verdict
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


def test_one_at_a_time_frees_every_other_side(serve):
    servers, loaded = [serve() for _ in range(3)], []
    for server in servers:
        server.before_reply = lambda _, me=server: loaded.extend(each.loaded for each in servers if each is not me)
    with comparison_of(*servers) as comparison:
        duel = play_in(comparison, rounds=2, one_at_a_time=True)
    assert (set(loaded), [run.loaded_model for run in duel.runs]) == ({False}, [False] * 6)


def test_a_side_is_warmed_again_after_any_side_that_reloaded_its_model(serve):
    server = serve(models=("m", "n"))
    sides = [
        target(server, model=model, chosen={"num_ctx": size}) for model, size in (("m", 512), ("m", 1024), ("n", 512))
    ]
    with comparison_of(*sides) as comparison:
        play_in(comparison, warmup=1, prompt="The timed prompt")
    timed = next(place for place, run in enumerate(server.runs) if "timed" in run.messages[-1]["content"])
    before = server.runs[timed - 1].body
    assert (before["model"], before["options"]["num_ctx"]) == ("m", 512)
