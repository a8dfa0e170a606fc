import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from backends.analysis.prompts.truncation import check_prompt
from backends.prompts.builtin import TEST_TEXT, filler
from backends.tokens.parts import certain_text
from backends.tokens.prompt_tokenizer import bounds
from backends.tokens.sources import from_ollama
from tests.support.driving import as_prompt, open_comparison, play, play_in, target
from tests.support.engine_pages import OLLAMAS
from tests.support.scripted import BYTE_TOKENS, render, tokens_in
from tests.support.vocabularies import TEXTS, byte_level, show_body

LONG = " ".join(filler(20))
SENT = tokens_in(render([{"role": "user", "content": LONG}]))


def checks(duel):
    return [check_prompt(run) for run in duel.measured()]


def probes(scripted):
    return len(scripted.exchanges) - len(scripted.runs)


@pytest.mark.parametrize("engine", ["ollama", "llama.cpp", "vllm"])
def test_a_prompt_that_fits_is_intact_and_needs_no_probe(serve, engine):
    server = serve(engine)
    check, _ = checks(play(server, serve(), LONG))
    assert (check.state, check.sent, check.read, check.exact, probes(server)) == ("intact", SENT, SENT, True, 0)


@pytest.mark.parametrize(("warmup", "probed"), [(0, 1), (1, 0)])
def test_one_lost_token_is_flagged_once_the_count_has_been_tested(serve, warmup, probed):
    a = serve(context_length=SENT - 1)
    cut, whole = checks(play(a, serve(context_length=SENT), LONG, warmup=warmup))
    assert (cut.state, cut.sent, cut.read, cut.exact) == ("truncated", SENT, SENT - 1, True)
    assert (whole.state, probes(a)) == ("intact", probed)


@pytest.mark.parametrize("version", OLLAMAS)
def test_a_count_that_fails_its_test_raises_no_alarm(serve, version):
    a = serve(version=version, context_length=SENT - 1, report=lambda count: int(count * 0.93))
    check, _ = checks(play(a, serve(version=version), LONG))
    assert (check.state, check.exact) == ("unknown", False)
    assert "test prompt" in check.reason


@pytest.mark.parametrize("count", [0, None])
def test_a_missing_count_is_not_a_total_loss(serve, count):
    check, _ = checks(play(serve(report=lambda _: count), serve(), LONG))
    assert (check.state, check.read, check.reason) == ("unknown", None, "the server reported no prompt count")


@pytest.mark.parametrize("keys", [{"engine": "openai"}, {"has_vocabulary": False}])
def test_with_no_tokenizer_only_a_gross_cut_is_flagged(serve, keys):
    gross, slight = checks(play(serve(context_length=64, **keys), serve(context_length=SENT - 1, **keys), LONG))
    assert (gross.state, gross.exact, slight.state) == ("truncated", False, "unknown")


def test_a_server_that_counts_only_fresh_tokens_is_not_flagged_on_a_repeat(serve):
    a = serve("openai")
    with open_comparison(a, serve()) as comparison:
        play_in(comparison, LONG)
        a.report = lambda _: 1
        assert checks(play_in(comparison, LONG))[0].state == "unknown"


def test_a_refusal_is_rejected_with_both_counts(serve):
    check, _ = checks(play(serve("llama.cpp", context_length=512), serve(), LONG))
    assert (check.state, check.sent, check.context) == ("rejected", SENT, 512)


@pytest.mark.parametrize(("context_length", "dropped"), [(1000, (1,)), (500, (1, 2, 3)), (300, (1, 2, 3, 4))])
@pytest.mark.parametrize("version", OLLAMAS)
def test_dropped_messages_are_found_by_position(serve, version, context_length, dropped):
    roles = ("user", "assistant", "user", "assistant", "user")
    turns = [("system", "Be brief."), *((role, "ab" * 100) for role in roles)]
    run = play(serve(version=version, context_length=context_length), serve(version=version), turns).runs[0]
    assert (check_prompt(run).state, run.counted.count.dropped) == ("truncated", dropped)


def test_an_ollama_too_old_to_render_is_not_asked_to(serve):
    a = serve(version="0.9.6")
    check, _ = checks(play(a, serve(), LONG))
    assert a.routes.count("/api/chat") == len(a.exchanges)
    assert (check.state, check.sent) == ("intact", SENT), "the template's share is learned from two probes"


@given(st.text() | st.sampled_from(TEXTS))
def test_bounds_are_in_order_for_any_text(text):
    found = bounds(text)
    assert 0 <= found.low <= found.guess <= found.high
    assert found.low <= len(text) / 4


def test_reasoning_in_earlier_replies_is_not_counted_on():
    history = as_prompt([("assistant", f"<think>{LONG}</think>Yes."), ("user", "Why?")])
    assert certain_text(history) == "Yes.\nWhy?"


def test_the_test_prompt_is_shortened_to_fit_a_small_window(serve):
    check, _ = checks(play(serve(context_length=100), serve(), LONG[:84]))
    assert (check.state, check.sent, check.read, check.exact) == ("truncated", 102, 100, True)


def test_after_a_counting_fault_only_a_wide_gap_is_a_cut(serve):
    a = serve(context_length=SENT - 1)
    with open_comparison(a, serve()) as comparison:
        a.report = lambda count: count - 2 if 500 < count < 600 else count
        faulty = checks(play_in(comparison, LONG[:520], warmup=1))[0]
        narrow, wide = (checks(play_in(comparison, prompt))[0] for prompt in (LONG, LONG + LONG[:400]))
    assert [check.state for check in (faulty, narrow, wide)] == ["unknown", "unknown", "truncated"]
    assert "counted 538 tokens in a prompt, and the server 536" in faulty.reason
    assert narrow.reason.startswith(f"{SENT - 1:,} is just what truncation would leave")
    assert not wide.exact


@pytest.fixture
def tokenizer_file(tmp_path):
    def written(merges):
        tokens = [*BYTE_TOKENS, *("".join(pair) for pair in merges)]
        model = tokenizers.models.BPE({token: number for number, token in enumerate(tokens)}, merges)
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        return str(tmp_path / "tokenizer.json")

    return written


def test_a_given_tokenizer_becomes_exact_on_a_server_that_shows_nothing(serve, tokenizer_file):
    sides = (
        target(serve("openai", context_length=context_length), tokenizer=tokenizer_file([]))
        for context_length in (SENT, 850)
    )
    whole, cut = checks(play(*sides, LONG))
    assert (whole.state, whole.sent, cut.state, cut.sent, cut.exact) == ("intact", SENT, "truncated", SENT, True)


def test_another_models_tokenizer_raises_no_alarm(serve, tokenizer_file):
    foreign = tokenizer_file([("h", "e"), ("Ġ", "t")])
    sides = (target(serve("openai", report=report), tokenizer=foreign) for report in (None, lambda count: count // 2))
    assert [(check.state, check.exact) for check in checks(play(*sides, LONG))] == [("unknown", False)] * 2


def test_a_tokenizer_that_cannot_be_read_is_wrong_usage(serve):
    ended = play(target(serve(), tokenizer="absent.gguf"), serve()).ended
    assert ended.usage_error
    assert "absent.gguf" in ended.failure.message


def vocabulary_of_bytes(pre):
    """It counts as the scripted server does, under any rule."""
    keys = {"model": "gpt2", "pre": pre, "tokens": [*BYTE_TOKENS, "þÿ"], "merges": ["þ ÿ"]}
    return show_body({f"tokenizer.ggml.{key}": value for key, value in keys.items()})


@pytest.mark.parametrize(
    ("context_length", "state"), [(SENT, "intact"), (SENT - 1, "unknown"), (SENT // 2, "unknown"), (64, "truncated")]
)
def test_a_guessed_rule_raises_no_alarm_that_the_words_alone_would_not(serve, context_length, state):
    a = serve(context_length=context_length, shown=vocabulary_of_bytes("next-year"))
    check, _ = checks(play(a, serve(), LONG, warmup=1))
    assert (check.state, check.exact, probes(a)) == (state, state == "intact", 0)
    assert ("a guess" in check.reason) == (state == "unknown")


def test_a_count_that_came_only_near_is_not_trusted_outside_ascii(serve):
    hindi = "नमस्ते दुनिया " * 20
    a = serve(context_length=700, report=lambda count: count - 3 if count < 500 else 500)
    assert checks(play(a, serve(), hindi))[0].state == "unknown"


@pytest.mark.parametrize("share", [1, 2, 4])
@pytest.mark.parametrize(("architecture", "pre"), [("gptoss", "gpt-4o"), ("mistral3", "tekken")])
def test_the_test_prompt_tells_the_makers_rule_from_llama_cpps(architecture, pre, share):
    shown, text = show_body(byte_level(pre, architecture=architecture)), TEST_TEXT[: len(TEST_TEXT) // share]
    assert from_ollama(shown, None, own_engine=True).count(text) < from_ollama(shown, None, False).count(text)


def test_the_test_prompt_takes_half_of_a_small_context_at_most():
    assert len(TEST_TEXT.encode()) <= 256


@pytest.mark.parametrize(("prompt", "state"), [(LONG, "truncated"), ("नमस्ते दुनिया " * 30, "unknown")], ids=["en", "hi"])
def test_a_tokenizer_that_differs_on_marks_is_exact_only_without_them(serve, prompt, state):
    def report(count):
        return count - 10 * ("्" in a.exchanges[-1].messages[-1]["content"])

    a = serve(context_length=SENT - 1, report=report)
    check, _ = checks(play(a, serve(), prompt, warmup=1))
    assert (check.state, check.exact) == (state, state == "truncated")
