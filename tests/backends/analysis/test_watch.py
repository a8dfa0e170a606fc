import pytest
from msgspec.structs import replace

from backends.analysis.fail_on import CONDITIONS
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.speed.figures import DECODE, PREFILL, TOTAL, TTFT
from backends.commands import conditions_held, conditions_unchecked, findings
from backends.commands.watch.requests import KEPT_RUNS
from backends.model.observations import CallPiece, OptionChange
from backends.model.reasons import LoadCause, PassCause
from backends.model.requests import Tool, user_prompt
from tests.support.made_up import estimate, exact
from tests.support.made_up_watch import MadeUpWatch


def test_a_reply_that_is_not_streamed_has_only_a_total_time():
    run = MadeUpWatch().request(streamed=False, prompt_tokens=900, output_tokens=3)
    assert [figure.of(run) for figure in (DECODE, TTFT, PREFILL)] == [None, None, None]
    assert round(TOTAL.of(run)) == 700


def test_old_runs_are_forgotten_and_still_counted():
    duel = MadeUpWatch()
    still_open = duel.request(status=None)
    cut = duel.request(count=exact(5000), prompt_tokens=2050)
    for number in range(2 * KEPT_RUNS):
        duel.request(model=f"m{number}", count=exact(10), prompt_tokens=10)
        duel.passed(PassCause.OTHER_ROUTE, f"GET /{number}")
    watch = duel.watch
    assert (len(duel.runs), duel.runs[0], watch.requests) == (KEPT_RUNS + 1, still_open, 2 * KEPT_RUNS + 2)
    assert (watch.hits["truncated"].first, watch.hits["truncated"].count, cut.flags) == (cut, 1, ("truncated",))
    assert watch.prompts == {"truncated": 1, "intact": 2 * KEPT_RUNS}
    assert (watch.passed.total(), len(watch.passed), len(watch.models)) == (2 * KEPT_RUNS, 51, 51)


def told(duel):
    return {finding.code: finding for finding in findings(duel)}


@pytest.mark.parametrize(
    ("api", "options", "fix"),
    [
        ("chat", {}, "Have the app send num_ctx 9216 in its options"),
        ("chat", {"num_ctx": 4096}, "Raise num_ctx from 4096 to 9216 in the app"),
        ("openai", {}, "/v1/chat/completions, on which num_ctx cannot be sent"),
    ],
)
def test_truncation_is_told_once_with_a_fix_for_the_apps_route_that_holds_the_longest_prompt(api, options, fix):
    duel = MadeUpWatch()
    for number, tokens in enumerate((100, 5000, 9000, 6000, *[100] * KEPT_RUNS)):
        duel.request(f"Chat {number}", api=api, options=options, count=exact(tokens), prompt_tokens=min(tokens, 2050))
    (finding,) = findings(duel)
    assert finding.summary.startswith("Request 2: The server read 2,050 of the prompt's 5,000 tokens")
    assert finding.detail.endswith("in 3 of 204 requests, most recently in request 4.")
    assert (fix in finding.advice, "--" in finding.advice) == (True, False)
    assert list(conditions_held(duel, CONDITIONS)) == ["truncated"]


@pytest.mark.parametrize("engine", ["ollama", "llama.cpp"])
def test_the_fix_for_a_server_that_llmduel_started_is_its_own_flag(engine):
    duel = MadeUpWatch(engine)
    duel.backend = replace(duel.backend, origin={"package": engine})
    duel.request(count=exact(5000), prompt_tokens=4096)
    assert told(duel)["truncated"].advice == "Start llmduel watch with --context 5120."


@pytest.mark.parametrize(("tokens", "state"), [(4000, "intact"), (4096, "unknown"), (4200, "truncated")])
def test_a_reply_with_no_count_is_judged_by_the_render_and_the_context_length(tokens, state):
    assert check_prompt(MadeUpWatch().request(api="openai", count=exact(tokens, template="{user}"))).state == state


def test_a_reload_for_an_option_is_told_before_other_loads_and_a_first_load_is_not_told():
    duel = MadeUpWatch()
    duel.request(load=LoadCause.FIRST, load_ms=9000)
    assert not findings(duel)
    duel.request(load=LoadCause.KEEP_ALIVE, load_ms=9000)
    assert told(duel)["model_loaded"].severity == "note"
    for change in (OptionChange("num_ctx", 8192, None), OptionChange("num_ctx", None, 8192)):
        duel.request(load=LoadCause.OPTIONS, changes=(change,), load_ms=3100)
    assert told(duel)["model_loaded"].message == (
        "Request 3: The server took 3.1 s to reload the model: num_ctx changed from 8192 to unset. "
        "2 such reloads took 6.2 s in all. That happened in 2 of 4 requests, most recently in request 4. "
        "In 1 more, it had been unloaded while idle."
    )


def test_a_bad_call_and_an_ignored_option_are_told():
    duel = MadeUpWatch()
    prompt = replace(user_prompt("Weather?"), tools=(Tool("forecast"),))
    duel.request(prompt, api="openai", options={"num_ctx": 9000}, calls=(CallPiece(0, "search", "{}"),))
    assert [finding.summary for finding in findings(duel)] == [
        "Request 1: The app sent num_ctx, which /v1/chat/completions ignores.",
        "Request 1: The model called “search”, which the request did not offer.",
    ]


def test_fail_on_says_what_it_could_not_check_among_forgotten_requests():
    duel = MadeUpWatch()
    duel.request(count=estimate(4000, 100), prompt_tokens=3000)
    for _ in range(KEPT_RUNS):
        duel.request(count=exact(10), prompt_tokens=10)
    gaps = conditions_unchecked(duel, ["truncated", "context_shift", "outlier"])
    unchecked = {condition: gap.reason for condition, gap in gaps.items()}
    assert unchecked.pop("truncated").startswith("1 of 201 prompts could not be checked")
    assert unchecked == {"outlier": "it does not apply to a watch"}


def test_a_run_that_a_torn_recording_left_open_is_settled_at_the_end():
    duel = MadeUpWatch()
    duel.request(status=None)
    duel.end()
    assert duel.watch.statuses == {"cancelled": 1}
