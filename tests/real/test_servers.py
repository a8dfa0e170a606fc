import json

import pytest

from backends.launch.demo import OVERFLOW_PROMPT
from backends.prompts.builtin import filler
from tests.support.driving import codes, llmduel, run_json
from tests.support.real import kept_by_ollama, llama_server
from tests.support.vocabularies import TEXTS

MIB = 2**20


@pytest.mark.parametrize("mode", ["alternating", "parallel"])
def test_ollama_against_llama_server(ollama, llama_f16, mode):
    report = run_json(ollama, llama_f16, "--mode", mode, "--max-tokens", 8, rounds=2)
    described = [(backend["engine"], backend["context"]) for backend in report["backends"].values()]
    assert described == [("ollama", 512), ("llama.cpp", 512)]
    assert len(report["runs"]) == 4
    for run in report["runs"]:
        assert (run["status"], run["output_tokens"], run["prompt"]["state"]) == ("ok", 8, "intact")
        assert 0 < run["ttft_ms"] < run["total_ms"]
        assert run["decode_tps"] > 0
        assert run["peak_rss_bytes"] > 250 * MIB, "the weights are in the process that runs the model"
    assert (("contention", None) in codes(report)) == (mode == "parallel")


def test_ollama_cuts_what_llama_server_refuses(small_ollama, llama):
    report = run_json(small_ollama, llama, "--prompt", OVERFLOW_PROMPT, "--max-tokens", 2, status=3)
    cut, refused = (run["prompt"] for run in report["runs"])
    assert (cut["state"], cut["exact"], refused["state"]) == ("truncated", True, "rejected")
    assert cut["read"] == kept_by_ollama(512)
    assert 512 < cut["sent"] < refused["sent"], "llama-server's template adds a system prompt"
    assert codes(report) >= {("truncated", "a"), ("rejected_too_long", "b")}


def prompt_file(tmp_path, messages):
    path = tmp_path / "messages.json"
    path.write_text(json.dumps([{"role": role, "content": content} for role, content in messages]))
    return ["--prompt-file", path]


@pytest.mark.parametrize("api", ["chat", "generate", "openai"])
def test_sent_equals_read_on_every_route(small_ollama, llama, api):
    prompt = " ".join(TEXTS[1:4]) + "<|im_end|> 你好 Привет 😀"
    report = run_json(
        small_ollama, llama, "--api", f"a:{api}", "--system", "Be brief.", "--prompt", prompt, "--max-tokens", 8
    )
    assert [(run["prompt"]["state"], run["losses"]) for run in report["runs"]] == [("intact", [])] * 2


def test_the_marked_cut_is_what_the_model_did_not_see(ollama):
    cut = run_json(ollama, ollama, "--prompt", OVERFLOW_PROMPT, "--max-tokens", 1)["runs"][0]
    (span,) = cut["prompt"]["cut"]
    assert "MARIGOLD" in OVERFLOW_PROMPT[span["start"] : span["end"]]
    rest = OVERFLOW_PROMPT[: span["start"]] + OVERFLOW_PROMPT[span["end"] :]
    whole = run_json(ollama, ollama, "--prompt", rest, "--max-tokens", 1)["runs"][0]
    assert (cut["losses"], whole["prompt"]["state"]) == (["tokens_cut"], "intact")
    assert whole["prompt"]["sent"] == kept_by_ollama(512)
    assert whole["text"] == cut["text"]


def test_old_messages_are_dropped_or_the_conversation_is_refused(small_ollama, tmp_path):
    turns = [("assistant" if n % 2 else "user", " ".join(filler(12, n))) for n in range(5)]
    arguments = [*prompt_file(tmp_path, [("system", "Be brief."), *turns]), "--set", "b:truncate=false"]
    dropped, refused = run_json(small_ollama, small_ollama, *arguments, "--max-tokens", 2, status=3)["runs"]
    assert (dropped["losses"], dropped["prompt"]["dropped_messages"]) == (["messages_dropped"], [1, 2])
    assert dropped["prompt"]["read"] < 512 < dropped["prompt"]["sent"]
    assert (refused["losses"], refused["prompt"]["context"]) == (["rejected"], 512)


def test_at_the_window_ollama_shifts_and_llama_server_stops(ollama, llama):
    prompt = " ".join(filler(38)) + " Go on with this diary."
    report = run_json(ollama, llama, "--prompt", prompt, "--max-tokens", 70, "--set", "b:ignore_eos=true")
    shifted, stopped = report["runs"]
    assert [run["prompt"]["state"] for run in report["runs"]] == ["intact", "intact"]
    assert (shifted["losses"], shifted["stopped_at"]) == (["context_shift"], "max_tokens")
    assert (stopped["losses"], stopped["stopped_at"]) == ([], "window")
    assert codes(report) >= {("context_shift", "a"), ("stopped_at_window", "b")}


def test_the_v1_route_ignores_num_ctx_and_the_advice_says_so(small_ollama):
    arguments = ["--api", "b:openai", "--set", "num_ctx=1024", "--prompt", OVERFLOW_PROMPT, "--max-tokens", 1]
    report = run_json(small_ollama, small_ollama, *arguments)
    assert [(run["prompt"]["state"], run["prompt"]["context"]) for run in report["runs"]] == [
        ("intact", 1024),
        ("truncated", 512),
    ]
    assert "/v1 route ignores num_ctx" in report["findings"][0]["advice"]


def test_context_finds_both_limits(ollama, llama):
    done = llmduel("context", ollama, llama, "--json", "-")
    a, b = json.loads(done.stdout)["context"].values()
    keys = ("limit", "longest_read", "kept", "long_message", "long_conversation")
    assert [a[key] for key in keys] == [512, 512, 512, "cuts", "drops"]
    assert [b[key] for key in keys] == [512, 511, None, "refuses", "refuses"]
    assert (done.returncode, bool(a["needles"][0]["found"])) == (0, False)


def test_two_quantisations_are_told_apart_and_named(llama_f16, llama_cpp_bin, q8_gguf, tmp_path):
    quantised = tmp_path / "other.gguf"
    quantised.hardlink_to(q8_gguf)
    with llama_server(llama_cpp_bin, quantised, "-b", "256") as other:
        report = run_json(llama_f16, other, "--max-tokens", 4, "--raw")
    a, b = report["setups"].values()
    assert [(each["quantisation"], each["batch"], each["slots"]) for each in (a, b)] == [
        ("F16", "default", "1"),
        ("Q8_0", "256", "1"),
    ]
    differ = next(finding for finding in report["findings"] if finding["code"] == "settings_differ")
    assert "other.gguf (Q8_0)" in differ["message"]


def test_one_file_is_the_same_weights_in_both_engines_and_raw_evens_out_the_templates(ollama, llama_f16):
    templated, raw = (run_json(ollama, llama_f16, "--max-tokens", 4, *flags) for flags in ([], ["--raw"]))
    a, b = templated["setups"].values()
    assert (a["weights"], a["quantisation"], a["share on the CPU"]) == (b["weights"], b["quantisation"], "100%")
    assert [("template_differs", None) in codes(report) for report in (templated, raw)] == [True, False]
    assert len({(run["prompt"]["state"], run["prompt"]["read"]) for run in raw["runs"]}) == 1
    assert templated["runs"][1]["peak_rss_file_bytes"] > 250 * MIB, "llama-server maps its weights from the file"


def test_on_one_ollama_neither_a_reload_nor_the_leaders_cache_is_timed(ollama):
    report = run_json(ollama, ollama, "--set", "b:num_ctx=768", "--max-tokens", 2, rounds=2, warmup=1)
    assert [run["model_loaded"] for run in report["runs"][2:]] == [False] * 4
    assert not {code for code, _ in codes(report)} & {"cached_prefill", "model_loaded"}


def test_in_parallel_on_one_ollama_each_side_is_judged_by_its_own_window(small_ollama):
    arguments = ["--mode", "parallel", "--set", "b:num_ctx=768", "--prompt", " ".join(filler(46)), "--max-tokens", 1]
    checks = [run["prompt"] for run in run_json(small_ollama, small_ollama, *arguments)["runs"]]
    assert [(check["state"], check["context"]) for check in checks] == [("truncated", 512), ("intact", 768)]


def test_a_template_that_leaves_out_the_system_text_is_caught(small_ollama):
    arguments = ["--api", "generate", "--set", "a:template={{ .Prompt }}", "--system", "Answer in French only."]
    arguments += ["--prompt", "Once upon a"]
    bare, whole = run_json(small_ollama, small_ollama, *arguments, "--max-tokens", 1)["runs"]
    assert (bare["losses"], bare["prompt"]["dropped_messages"], whole["losses"]) == (["left_out_by_template"], [0], [])
