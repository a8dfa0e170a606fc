import pytest
from msgspec.structs import replace

from backends.analysis.prompts.conversation import Conversation, name_messages
from backends.analysis.prompts.lost_text import context_fix, fix_for, losses, stopped_at
from backends.commands import findings
from backends.model.observations import Backend, Refusal
from backends.model.requests import Message, Prompt, TextSpan
from backends.tokens.cut_location import with_losses
from tests.support.made_up import MadeUp, estimate, exact


@pytest.mark.parametrize(
    ("count", "read", "written", "found", "stop"),
    [
        (exact(100), 100, 256, [], "max_tokens"),
        (exact(466), 466, 46, [], "window"),
        (exact(466), 466, 47, [], "window"),
        (exact(466), 466, 256, ["context_shift"], "max_tokens"),
        (exact(100), 100, 50, [], "limit"),
        (exact(906), 512, 256, ["tokens_cut", "context_shift"], "max_tokens"),
        (exact(906), 258, 254, ["tokens_cut"], "window"),
        (exact(906, dropped=(0,), kept_tokens=200), 200, 256, ["messages_dropped"], "max_tokens"),
        (estimate(906, 500, dropped=(0,), kept_tokens=220), 200, 256, ["messages_dropped"], "max_tokens"),
        (estimate(906, 500, dropped=(0,), kept_tokens=530), 480, 9, ["messages_dropped"], "limit"),
        (estimate(906, 500, dropped=(0,), kept_tokens=600), 258, 9, ["messages_dropped", "tokens_cut"], "limit"),
        (exact(906, dropped=(0,), kept_tokens=600), 258, 9, ["messages_dropped", "tokens_cut"], "limit"),
    ],
)
def test_each_loss_has_its_name_and_a_stop_is_none(count, read, written, found, stop):
    run = MadeUp().run(count=count, context=512, prompt_tokens=read, output_tokens=written)
    assert (losses(run), stopped_at(run)) == (found, stop)


@pytest.mark.parametrize(
    ("read", "words"),
    [(4096, "up to 0.24"), (4095, "0.30.0 to 0.30.10"), (2050, "from 0.30.11"), (2051, "from 0.30.11")],
)
def test_the_finding_names_the_rule_that_cut(read, words):
    duel = MadeUp()
    duel.run(count=exact(5421), context=4096, prompt_tokens=read)
    assert words in findings(duel)[0].message


def test_an_estimate_is_given_with_its_bounds():
    duel = MadeUp(engine="openai")
    duel.run(count=estimate(5000, 3400), prompt_tokens=2050)
    assert "~5,000 tokens" in findings(duel)[0].message
    assert "from 3,400 to 20,000" in findings(duel)[0].message


def test_a_fix_is_always_larger_than_the_window_that_failed():
    run = MadeUp(engine="vllm").run(status="error", times=[], count=exact(20), refusal=Refusal(20, 4096))
    assert fix_for(run).advice == "Start vLLM with --max-model-len 5120."


@pytest.mark.parametrize(
    ("api", "tokens", "settings", "words"),
    [
        ("chat", 5421, {"num_ctx": 6144}, "--set a:num_ctx=6144"),
        ("generate", 8100, {"num_ctx": 8192}, "OLLAMA_CONTEXT_LENGTH=8192"),
        ("openai", 5421, {}, "The /v1 route ignores num_ctx"),
        ("chat", 9000, {}, "trained on at most 8,192"),
    ],
)
def test_only_a_fix_that_a_request_can_carry_is_offered_as_one(api, tokens, settings, words):
    fix = context_fix(Backend("ollama", "", "m", api, trained_context=8192), "a", tokens, 256)
    assert fix.settings == settings
    assert words in fix.advice


def test_a_cut_is_mapped_back_across_messages_that_the_template_trimmed():
    messages = (Message("system", "  be brief"), Message("user", "gone"), Message("user", "say be brief"))
    text = "<s>be brief<u>say be brief<a>"
    assert with_losses(exact(30, dropped=(1,)), Prompt(messages), text, (6, 17)).cut == (
        TextSpan(0, 5, 10),
        TextSpan(2, 0, 3),
    )


def test_a_question_that_got_no_answer_is_left_out_of_the_history():
    duel, conversation = MadeUp(), Conversation()
    duel.run("a")
    duel.run("b", status="error", times=[])
    conversation.add(duel)
    assert conversation.history == {"a": (Message("user", "Hello there"), Message("assistant", "xxx")), "b": ()}


@pytest.mark.parametrize(
    ("positions", "named"),
    [
        ((0,), "message 1 (system)"),
        ((1, 2, 4), "messages 2–3 (user, assistant) and 5 (user)"),
        (
            tuple(position for position in range(500) if position % 3),
            "messages 2–3 (user, assistant), 5–6 (user, assistant), 8–9 (user, assistant) and 327 more up to 500",
        ),
    ],
)
def test_messages_are_named_by_number_and_role(positions, named):
    messages = tuple(Message(role, "") for role in ("system", "user", "assistant") * 167)
    assert name_messages(messages, positions) == named


def test_a_system_message_that_stayed_is_not_among_the_dropped():
    duel = MadeUp()
    run = duel.run(count=exact(906, dropped=(1, 2), kept_tokens=200), context=512, prompt_tokens=200)
    run.prompt = run.prompt.with_messages(Message(role, "Hi") for role in ("system", "user", "assistant", "user"))
    assert "Of 4 messages, it dropped messages 2–3 (user, assistant)." in findings(duel)[0].message


@pytest.mark.parametrize(
    ("mode", "b", "at_once", "words", "size"),
    [
        ("alternating", "http://a", 4, "with 4 requests at once, each of 307 tokens and up to 256 for the reply", 3072),
        ("parallel", "http://a", 1, "with 2 requests at once", 2048),
        ("parallel", "http://b", 1, "another client", 1024),
    ],
)
def test_a_full_shared_cache_is_not_blamed_on_one_prompt(mode, b, at_once, words, size):
    duel = MadeUp(mode, "llama.cpp", urls=("http://a", b))
    duel.started = replace(duel.started, at_once=at_once)
    duel.run(status="error", times=[], count=exact(307), context=512, refusal=Refusal(cache_full=True))
    finding = findings(duel)[0]
    assert finding.message.startswith("A's slots share one KV cache of 512 tokens") and words in finding.message
    assert finding.advice.startswith(f"Start llama-server with -c {size}.")


@pytest.mark.parametrize(
    ("tokens", "words"),
    [(600, "600 tokens as too many for"), (300, "with up to 256 for the reply"), (100, "another limit is lower")],
)
def test_a_refusal_is_explained_only_by_numbers_that_add_up(tokens, words):
    duel = MadeUp(engine="vllm")
    duel.run(status="error", times=[], count=exact(tokens), context=512, refusal=Refusal())
    assert words in findings(duel)[0].message


def test_no_larger_context_is_offered_than_the_model_has():
    run = MadeUp().run(count=exact(466), context=512, prompt_tokens=466, output_tokens=46)
    run.backend = replace(run.backend, trained_context=512)
    assert (fix_for(run).settings, "lower --max-tokens" in fix_for(run).advice) == ({}, True)
