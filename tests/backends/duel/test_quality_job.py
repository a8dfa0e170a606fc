from itertools import groupby

import pytest

from backends.commands import conditions_held, conditions_unchecked, findings
from backends.commands.quality.grades import qualities
from backends.commands.quality.job import quality_job
from backends.duel.comparison import Comparison
from backends.duel.plan import Plan
from backends.history.reader import read_recording
from backends.model.reasons import DamageCause, NoGradeCause
from backends.model.requests import SIDES, Timeouts, user_prompt
from backends.prompts.workloads import Workload
from tests.support.driving import follow, play, target
from tests.support.folded import Folded
from tests.support.made_up_quality import DAMAGED, SAME, SHIFTED, folded, reply

GATES = ("quality_shifted", "quality_damaged", "undecided")


@pytest.fixture
def model(serve):
    def start(noise=0, engine="llama.cpp", **keys):
        def predict(text):
            return reply(text[-150:] + str(len(text)), noise(text) if callable(noise) else noise, tokens=10)

        usual = {"predict": predict, "first_after_s": 0, "gap_s": 0, "context_length": 8192}
        return serve(engine=engine, **usual | keys)

    return start


def check(*servers, save=False, **plan):
    with Comparison(dict(zip(SIDES, map(target, servers), strict=False)), Timeouts(), save) as comparison:
        comparison.start(quality_job(Plan(**{"rounds": None} | plan)))
        duel = follow(comparison, Folded(), lambda duel: duel.ended)
    assert duel.ended.failure is None
    return folded(read_recording(comparison.recorder.path)) if save else duel


def outcomes(duel):
    return [each.reason or each.outcome for each in qualities(duel).values()]


def test_each_side_is_graded_from_its_recording_and_nothing_is_timed(model):
    duel = check(model(), model(SAME, "ollama"), model(SHIFTED, "vllm"), model(DAMAGED), save=True)
    assert outcomes(duel) == ["same", "shifted", "damaged"]
    assert [(each.code, each.side) for each in findings(duel)] == [("quality_damaged", "d"), ("quality_shifted", "c")]
    assert not duel.measured() and not any(run.first_load_ms for run in duel.runs)
    assert len(qualities(duel)["b"].kinds) == 5 and len(duel.judged("b")) == 9


def test_the_repeat_is_not_served_from_the_cache_and_sampling_is_greedy(model):
    a = model()
    duel = check(target(a, chosen={"temperature": 0.8}), model(), rounds=2)
    assert [run.body.get("cache_prompt") for run in a.runs] == [None, None, False, False]
    assert {run.body["temperature"] for run in a.runs} == {0}
    assert "temperature" in duel.notices[0].summary and qualities(duel)["b"].floor_kl == 0


def test_a_timed_run_asks_for_no_logprobs(model):
    a = model()
    assert not play(a, model()).runs[0].positions and "logprobs" not in a.runs[0].body


def test_a_fault_that_shows_only_in_a_long_context_is_not_averaged_away(model):
    quality = qualities(check(model(), model(lambda text: 4 if len(text) > 2000 else 0)))["b"]
    assert (quality.outcome, quality.deciding_kind) == ("damaged", "long context")


@pytest.mark.parametrize("engine", ["ollama", "llama.cpp"])
def test_a_side_with_another_template_is_sent_the_render_of_a(model, engine):
    b = model(engine=engine, opening="<system>Be brief.")
    duel = check(model(), b, rounds=3)
    assert outcomes(duel) == ["same"] and all(run.raw for run in b.runs) and len(duel.notices) == 1


def with_template(server, change):
    usual = server.render
    server.render = lambda *given: change(usual(*given))
    return server


def test_a_broken_template_is_judged_by_its_own_replies_and_fails_the_gate(model):
    loses = with_template(model(), lambda render: render[:20])
    no_reply_turn = with_template(model(engine="ollama"), lambda render: render[:-5])
    duel = check(model(), loses, no_reply_turn, rounds=3, save=True)
    assert [(each.outcome, each.sign.cause) for each in qualities(duel).values()] == [
        ("damaged", DamageCause.LOSES_TEXT),
        ("damaged", DamageCause.TURNS),
    ]
    assert "quality_damaged" in conditions_held(duel, GATES) and not any(run.raw for run in duel.judged())


def test_a_template_that_loses_text_only_later_is_seen_after_a_harmless_difference(model):
    b = with_template(model(opening="<system>Be brief."), lambda render: render.replace("Note 10", ""))
    duel = check(model(), b, workload=Workload("file", tuple(user_prompt(f"Note {n}") for n in range(11))))
    assert qualities(duel)["b"].sign.text("b") == "B's chat template drops or alters a message in 1 of 11 prompts"


def test_a_side_is_not_blamed_for_the_broken_template_of_a(model):
    duel = check(with_template(model(), lambda render: render[:20]), model(), rounds=2)
    assert outcomes(duel) == [NoGradeCause.BASELINE_TEMPLATE]


def test_a_server_that_refuses_long_lists_is_asked_for_shorter_ones_from_then_on(model):
    def predict(text):
        return reply(text[-150:], tokens=10, top=5)

    def refuse(exchange):
        too_many = exchange.body.get("top_logprobs", 0) > 5
        b.failure = (400, {"error": {"message": "top_logprobs can be at most 5"}}) if too_many else None

    b = model(predict=predict, before_reply=refuse)
    assert outcomes(check(model(predict=predict), b, rounds=3)) == ["same"]
    assert [run.body["top_logprobs"] for run in b.runs] == [20, 5, 5, 5]


def test_templates_that_cannot_be_seen_and_other_vocabularies_give_no_grade(model):
    hidden = model(engine="vllm", opening="<system>Be brief.")
    other = model(engine="lmstudio", report=lambda count: count * 2)
    assert outcomes(check(model(), hidden, other, rounds=2)) == [NoGradeCause.TEMPLATES, NoGradeCause.VOCABULARIES]


def test_a_side_without_a_grade_fails_only_the_gate_for_that(model, dead_url):
    cuts = model(engine="ollama", context_length=1500)
    duel = check(model(), model(predict=None), dead_url, cuts, rounds=5)
    assert outcomes(duel) == [NoGradeCause.NO_LOGPROBS, NoGradeCause.FAILED, NoGradeCause.TRUNCATED]
    assert [(each.code, each.side) for each in findings(duel)] == [("truncated", "d")]
    assert list(conditions_held(duel, GATES)) == ["undecided"]
    assert list(conditions_unchecked(duel, GATES)) == ["quality_shifted", "quality_damaged"]


def test_one_at_a_time_loads_a_side_once_for_a_batch(model):
    servers, order = [model(engine="ollama") for _ in range(2)], []
    for server in servers:
        server.before_reply = lambda _, me=server: order.append((me.port, sum(each.loaded for each in servers)))
    assert outcomes(check(*servers, one_at_a_time=True, rounds=3)) == ["same"]
    assert {loaded for _, loaded in order} == {1} and len(list(groupby(order))) <= 3


def test_one_side_alone_answers_all_of_a_workload(model):
    duel = check(model(), workload=Workload("file", tuple(user_prompt(f"Note {n}") for n in range(12))))
    assert len(duel.judged("a")) == 12 and qualities(duel) == {}
