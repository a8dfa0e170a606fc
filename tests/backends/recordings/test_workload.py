import pytest
from msgspec.structs import replace

from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import verdicts
from backends.commands import findings
from backends.commands.sweep.job import GridSweep
from backends.commands.watch.requests import KEPT_RUNS
from backends.commands.watch.textless import textless
from backends.config.loading import Config, new_layer
from backends.config.plans import run_plan
from backends.duel.comparison import duel_job
from backends.duel.plan import Plan
from backends.duel.planner import Planner
from backends.model.errors import UsageError
from backends.recordings.recorder import Recording
from tests.support.agent import AGENT, agent_prompt, play_agent
from tests.support.driving import follow, open_comparison, target
from tests.support.folded import Folded
from tests.support.made_up_watch import MadeUpWatch
from tui.commands.grid import point_plans


def recorded(watch, close=True):
    recording = Recording()
    recording.begin([])
    for event in watch.events:
        recording.append(event)
    if close:
        recording.close()
    return recording


def watched(*prompts, **keys):
    watch = MadeUpWatch()
    for prompt in prompts:
        watch.request(prompt, **keys)
    watch.end()
    return recorded(watch).path


def config_of(name, **given):
    return Config().with_layers([new_layer(workload=str(name), **given)])


def plan_of(name, **given):
    return run_plan(config_of(name, **given))


def notes(plan):
    return " ".join(note.message for note in plan.notices)


def played(a, b, plan=None, swept=None):
    with open_comparison(a, b) as comparison:
        comparison.start(GridSweep(point_plans(swept, comparison.targets)) if swept else duel_job(plan))
        duel = follow(comparison, Folded(), lambda duel: duel.over)
    assert not duel.ended.failure
    return duel


TURNS = [agent_prompt(steps) for steps in (0, 1, 1, 2)]


def test_each_request_goes_once_in_order_and_whole_to_each_side(serve):
    a, b = serve(), serve("llama.cpp", cached=2500)
    turns = [replace(turn, extra={"metadata": {"user_id": "u"}}) for turn in TURNS]
    duel = played(a, b, plan_of(watched(*turns, model="other", api="anthropic", options={"max_tokens": 77}).stem))
    for server in (a, b):
        # After the warm-up, nothing else comes between them.
        _, *sent = server.runs
        assert [len(each.body["messages"]) for each in sent] == [1, 3, 3, 5]
        for each in sent:
            assert (each.route, each.body["model"], each.max_tokens, len(each.tools)) == ("/v1/messages", "m", 77, 12)
            assert (each.body["system"], each.body["metadata"]) == (TURNS[0].messages[0].content, {"user_id": "u"})
    assert verdicts(duel)["ttft_ms"].cause is Unfair.CACHE_HIT
    assert verdicts(duel)["decode_tps"].ratio
    assert "cached_prefill" not in {finding.code for finding in findings(duel)}


def test_the_apps_options_stand_unless_the_user_gives_others(serve):
    a, b = serve(), serve()
    path = watched("One", "Two", options={"num_ctx": 512, "temperature": 0.7})
    played(a, target(b, chosen={"num_ctx": 2048}), plan_of(path))
    options = [server.runs[-1].body["options"] for server in (a, b)]
    assert [(each["num_ctx"], each["temperature"]) for each in options] == [(512, 0.7), (2048, 0.7)]


def test_a_setting_that_only_ollamas_own_api_takes_moves_that_side_to_it(serve):
    a, b = serve(), serve()
    played(a, target(b, chosen={"num_ctx": 2048}), plan_of(watched("One", api="openai")))
    assert (a.runs[-1].route, b.runs[-1].route) == ("/v1/chat/completions", "/api/chat")


def test_no_side_finds_the_requests_cached_by_another_side_or_an_earlier_point(serve):
    a, b, path = serve(), serve(), watched(*TURNS)
    shared = played(a, a, plan_of(path))
    assert "share one prompt cache" in shared.notices[-1].message
    swept = played(a, b, swept=config_of(path, over=(("temperature", (0, 1)),)))
    for groups in ([shared.measured(side) for side in "ab"], [part.measured("a") for part in swept.parts]):
        first, second = ({run.started.marker for run in runs} for runs in groups)
        assert (len(first), len(second), len(first | second), len(groups[0])) == (1, 1, 2, len(TURNS))


def test_all_are_sent_however_many_and_whatever_became_of_them():
    watch = MadeUpWatch()
    for number in range(KEPT_RUNS + 5):
        watch.request(f"Number {number}", model="big", output_tokens=20)
    watch.request("Title", model="small", status="cancelled", options={"max_tokens": 9})
    watch.request("Long", model="big", options={"max_tokens": -1}, output_tokens=900)
    watch.end()
    plan = plan_of(recorded(watch).path)
    assert (plan.rounds, plan.prompts[0].text, plan.busts_cache) == (KEPT_RUNS + 7, "Number 0", False)
    assert [prompt.options.get("max_tokens") for prompt in plan.prompts[-3:]] == [None, 9, 1800]
    for words in ("big (206), small (1)", "1 request failed or ended early", "206 requests set no limit"):
        assert words in notes(plan)


def test_nothing_is_said_of_a_limit_that_the_user_overrides():
    assert "no limit" not in notes(plan_of(watched("One"), max_tokens=24))


def test_rounds_and_cache_can_be_asked_for_and_a_new_set_up_keeps_the_requests():
    path = watched(*TURNS)
    plan = plan_of(path, rounds=2, cache="bust")
    assert (plan.rounds, plan.busts_cache, "only the first 2" in notes(plan)) == (2, True, True)
    planner = Planner(Plan(), None)
    planner.last = plan_of(path)
    planner.set_up(1, None)
    assert (planner.last.rounds, planner.last.busts_cache) == (len(TURNS), False)


def test_one_that_is_running_or_cut_off_gives_what_it_has():
    watch = MadeUpWatch()
    watch.request("One")
    watch.request("Two", status=None)
    recording = recorded(watch, close=False)
    plan = plan_of(recording.path)
    assert (plan.rounds, "still running" in notes(plan)) == (2, True)
    recording.close()
    data = recording.path.read_bytes()
    recording.path.write_bytes(data[: data.index(b"Two")])
    plan = plan_of(recording.path)
    assert (plan.rounds, "breaks off" in notes(plan)) == (1, True)


def test_one_with_no_request_and_an_unknown_name_are_refused():
    with pytest.raises(UsageError, match="holds no request"):
        plan_of(watched())
    with pytest.raises(UsageError, match="llmduel history"):
        plan_of("20260101-090000-abcdef")


def test_one_without_text_is_refused():
    watch = MadeUpWatch()
    watch.request("One")
    watch.end()
    watch.events = [textless(event, watch) for event in watch.events]
    with pytest.raises(UsageError, match="recorded with --no-text"):
        plan_of(recorded(watch).path)


def test_a_duels_recording_gives_its_prompts_as_a_file_would(serve):
    plan = plan_of(play_agent(serve))
    assert (plan.prompts, plan.rounds, plan.busts_cache) == ((AGENT,), None, True)
