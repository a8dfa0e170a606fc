import json
import os

from backends.launch.server_process import ServerProcess
from backends.sensors.cpu import cpu_features
from tests.support.driving import codes, llmduel, run_json
from tests.support.needs import LLAMA_CPP, OLLAMA

SHORT = ("--prompt", "Count to ten.", "--max-tokens", 4)


def test_llama_server_is_started_like_a_running_ollama(downloaded, llama_cpp_bin, ollama, smol_gguf):
    a, b = f"{ollama.url}#smollm2:135m", f"{LLAMA_CPP.name}#{smol_gguf}"
    options = ["--set", "a:num_thread=1", "--set", "a:num_batch=128", "--args", "b:-ub 64 --api-key sesame123"]
    report = run_json(a, b, "--like", "b:a", *options, *SHORT)
    a, b = report["effective"].values()
    assert (a["threads"], b["threads"]) == ({"value": 1, "source": "request"}, {"value": 1, "source": "flag"})
    assert [b[name]["value"] for name in ("batch", "ubatch", "context", "device")] == [128, 64, 512, "CPU"]
    assert "ubatch=128 (B has its own)" in report["notices"][0]
    assert "sesame123" not in str(report)
    assert ("generic_build", "a") not in codes(report)
    assert (("generic_build", "b") in codes(report)) == ("AVX2" in cpu_features() and not LLAMA_CPP.variant)


def test_ollama_is_started_like_llama_server(downloaded, llama_cpp_bin, two_layer_gguf):
    flags = ["--args", "-t 1 -fa on -ctk q8_0 -ctv q8_0 --poll 0", "--context", "a:512"]
    report = run_json(LLAMA_CPP.name, OLLAMA.name, "--model", two_layer_gguf, "--like", "b:a", *flags, *SHORT)
    b = report["effective"]["b"]
    assert [b[name]["value"] for name in ("threads", "flash_attention", "context")] == [1, True, 512]
    assert b["kv_cache"] == {"value": "q8_0", "source": "variable"}
    assert "ubatch=512, arg:--poll=0 (B cannot take)" in report["notices"][0]


def test_each_worker_of_a_router_has_its_own_settings_though_they_hold_one_file(llama_cpp_bin, smol_gguf, tmp_path):
    presets = "".join(f"[t{n}]\nmodel = {smol_gguf}\nthreads = {n}\nctx-size = 256\n" for n in (1, 2))
    (tmp_path / "presets.ini").write_text(presets)
    with ServerProcess("router") as router:
        flags = ["--models-preset", tmp_path / "presets.ini", "--host", "127.0.0.1", "--port", str(router.port)]
        router.start([llama_cpp_bin / "llama-server", *flags], os.environ, "/health")
        report = run_json(f"{router.url}#t1", f"{router.url}#t2", "--prompt", "Hi", "--raw", "--max-tokens", 1)
    assert [each["threads"]["value"] for each in report["effective"].values()] == [1, 2]
    assert [each["peak_rss_bytes"] < 2 * smol_gguf.stat().st_size for each in report["runs"]] == [True, True]


def test_every_setting_is_spelled_so_that_the_real_build_takes_it(downloaded, llama_cpp_bin, two_layer_gguf):
    settings = {"threads": 1, "batch": 64, "ubatch": 32, "flash_attention": "on", "kv_cache": "q8_0", "mmap": "off"}
    over = [word for name, value in settings.items() for word in ("--over", f"{name}={value}")]
    done = llmduel("sweep", LLAMA_CPP.name, "--model", two_layer_gguf, *over, *SHORT, "--rounds", 1, "--json", "-")
    (only,) = json.loads(done.stdout)["sweep"]["combinations"]
    assert (only["fault"], only["unconfirmed"]) == (None, [])
