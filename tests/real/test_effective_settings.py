from backends.sensors.cpu import cpu_features
from tests.support.driving import codes, run_json

SHORT = ("--prompt", "Count to ten.", "--max-tokens", 4)


def test_llama_server_is_started_like_a_running_ollama(downloaded, llama_cpp_bin, ollama, smol_gguf):
    a, b = f"{ollama.url}#smollm2:135m", f"llama.cpp@9222#{smol_gguf}"
    options = ["--set", "a:num_thread=1", "--set", "a:num_batch=128", "--args", "b:-ub 64 --api-key sesame123"]
    report = run_json(a, b, "--like", "b:a", *options, *SHORT)
    a, b = report["effective"].values()
    assert (a["threads"], b["threads"]) == ({"value": 1, "source": "request"}, {"value": 1, "source": "flag"})
    assert [b[name]["value"] for name in ("batch", "ubatch", "context", "device")] == [128, 64, 512, "CPU"]
    assert "ubatch=128 (B has its own)" in report["notices"][0]
    assert "sesame123" not in str(report)
    assert ("generic_build", "a") not in codes(report)
    assert (("generic_build", "b") in codes(report)) == ("AVX2" in cpu_features())


def test_ollama_is_started_like_llama_server(downloaded, llama_cpp_bin, smol_gguf):
    flags = ["--args", "-t 1 -fa on -ctk q8_0 -ctv q8_0 --poll 0", "--context", "a:512"]
    report = run_json("llama.cpp@9222", "ollama@0.20.7", "--model", smol_gguf, "--like", "b:a", *flags, *SHORT)
    b = report["effective"]["b"]
    assert [b[name]["value"] for name in ("threads", "flash_attention", "context")] == [1, True, 512]
    assert b["kv_cache"] == {"value": "q8_0", "source": "variable"}
    assert "ubatch=512, arg:--poll=0 (B cannot take)" in report["notices"][0]
