import pytest

from backends.analysis.prompts.truncation import check_prompt
from backends.commands import findings
from backends.model.observations import Refusal
from tests.support.made_up import MadeUp, estimate, exact


@pytest.mark.parametrize(
    ("count", "read", "context", "state"),
    [
        (exact(4090), 4090, 4096, "intact"),
        (exact(4096), 4096, 4096, "intact"),
        (exact(4097), 4096, 4096, "truncated"),
        (exact(4096), 4095, 4096, "truncated"),
        (exact(4100), 2050, 4096, "truncated"),
        (exact(5421), 4096, None, "truncated"),
        (exact(900, dropped=(0, 1)), None, 512, "truncated"),
        (exact(5421), 5421, 4096, "unknown"),
        (exact(1000), 998, 4096, "unknown"),
        (exact(1000), 998, None, "unknown"),
        (exact(1000), 1003, 4096, "unknown"),
        (exact(5421), None, 4096, "unknown"),
        (exact(237), 1, 4096, "unknown"),
        (exact(237), 1, None, "unknown"),
        (estimate(1300, low=700), 1000, None, "unknown"),
        (estimate(1000, low=700), 1050, 1050, "unknown"),
        (estimate(1000, low=700), 1000, None, "unknown"),
        (estimate(5400, low=3400), 4096, 4096, "unknown"),
        (estimate(5400, low=3400), 2050, None, "truncated"),
    ],
)
def test_the_flag_is_raised_only_where_nothing_else_explains_the_gap(count, read, context, state):
    check = check_prompt(MadeUp().run(count=count, context=context, prompt_tokens=read))
    assert check.state == state
    assert bool(check.reason) == (state == "unknown")


@pytest.mark.parametrize(("version", "state"), [("0.30.0", "unknown"), ("0.30.1", "truncated")])
def test_one_release_counts_only_fresh_tokens(version, state):
    assert check_prompt(MadeUp(version=version).run(count=exact(900), prompt_tokens=300)).state == state


def test_a_cached_count_given_apart_is_no_cut():
    run = MadeUp(engine="openai").run(count=exact(237), prompt_tokens=1, cached_tokens=236)
    assert check_prompt(run).state == "unknown"


@pytest.mark.parametrize(("read", "state"), [(150, "unknown"), (500, "truncated")])
def test_a_follow_up_counted_without_its_cached_history_is_no_cut(read, state):
    run = MadeUp(engine="openai").run(prompt="x" * 4000, repeated=3600, count=exact(1000), prompt_tokens=read)
    assert check_prompt(run).state == state


def test_a_refusal_carries_the_servers_own_counts():
    check = check_prompt(MadeUp().run(status="error", times=[], refusal=Refusal(906, 512)))
    assert (check.state, check.sent, check.read, check.context) == ("rejected", 906, None, 512)


@pytest.mark.parametrize(
    ("engine", "fix"),
    [("ollama", "OLLAMA_CONTEXT_LENGTH=6144"), ("llama.cpp", "-c 6144"), ("vllm", "--max-model-len 6144")],
)
def test_the_finding_gives_this_servers_setting_once(engine, fix):
    duel = MadeUp(engine=engine)
    for number in (1, 2):
        duel.run(round=number, times=(9, 9.1), count=exact(5421), context=4096, prompt_tokens=2050)
    (finding,) = findings(duel)
    assert (finding.code, finding.side) == ("truncated", "a")
    assert fix in finding.advice
