"""The `llm` command holds a conversation through a watch, which is then sent again to two sides."""

import os
import re
import subprocess
import sys

import httpx

from backends.history import library
from tests.support.driving import LIMIT_S, run_json
from tests.support.real import llama_server
from tests.tui.cli.test_watch import watch  # noqa: F401

QUESTIONS = [f"The baker sold {day} loaves at the mill. " * 3 + "Who sold them?" for day in range(1, 4)]
SYSTEM = "Be brief."
CONTEXT = 128


def post(ollama, route, **body):
    reply = httpx.post(f"{ollama.url}{route}", json=body | {"stream": False}, trust_env=False, timeout=LIMIT_S)
    return reply.raise_for_status().json()


def converse(address, folder):
    """Each turn's messages, and the prompt tokens that Ollama reported to the app."""
    # With no key and no proxy in its environment, the app can reach nothing else.
    environment = {"PATH": os.defpath, "HOME": str(folder), "LLM_USER_PATH": str(folder), "OLLAMA_HOST": address}
    command = [sys.executable, "-m", "llm", "-m", "ollama/app", "--usage", "-o", "num_predict", "8"]
    command += ["-o", "temperature", "0", "--system", SYSTEM]
    messages = [{"role": "system", "content": SYSTEM}]
    for question in QUESTIONS:
        words = [*command, *["--continue"] * (len(messages) > 1), question]
        done = subprocess.run(words, env=environment, input="", capture_output=True, text=True, timeout=LIMIT_S)
        assert done.returncode == 0, done.stderr
        messages.append({"role": "user", "content": question})
        yield list(messages), int(re.search(r"(\d+) input", done.stderr)[1])
        messages.append({"role": "assistant", "content": done.stdout.removesuffix("\n")})


def test_the_turn_that_was_cut_is_named_and_a_larger_context_holds_it(
    ollama,
    llama_cpp_bin,
    q8_gguf,
    watch,  # noqa: F811
    tmp_path,
):
    parameters = {"num_ctx": CONTEXT, "num_thread": 1}
    post(ollama, "/api/create", model="app", parameters=parameters, **{"from": "smollm2:135m"})
    watched = watch(ollama.url, "--fail-on", "truncated")
    turns = list(converse(watched.address, tmp_path))
    watched.until(f"#{len(turns)}")
    status, result = watched.end()

    # Ollama's own counts of the same turns, with room for all of them, and without llmduel.
    roomy = {"num_ctx": 2 * CONTEXT, "num_predict": 1}
    counts = [
        (post(ollama, "/api/chat", model="app", messages=messages, options=roomy)["prompt_eval_count"], read)
        for messages, read in turns
    ]
    cut = [turn for turn, (whole, read) in enumerate(counts, 1) if read < whole]
    assert cut[0] > 1
    assert (status, result["watch"]["flags"]["truncated"]["first"]) == (1, cut[0])
    assert [(run["prompt"]["sent"], run["prompt"]["read"]) for run in result["runs"]] == counts
    assert f"turn {cut[0]}" in next(each["message"] for each in result["findings"] if each["code"] == "truncated")

    (recording,) = library.recordings()
    with llama_server(llama_cpp_bin, q8_gguf, "-t", "1") as llama:
        again = run_json(f"{ollama.url}#app", llama, "--workload", recording, rounds="auto")
    read = {side: [run["prompt"]["read"] for run in again["runs"] if run["side"] == side] for side in "ab"}
    assert list(zip(read["b"], read["a"], strict=True)) == counts
    warned = {(each["code"], each["side"]) for each in again["findings"]}
    assert warned & {("truncated", "a"), ("truncated", "b"), ("cached_prefill", "b")} == {("truncated", "a")}


def test_a_watch_names_the_variable_that_set_the_context(small_ollama, watch):  # noqa: F811
    watched = watch(small_ollama.url)
    watched.until("The server is")
    watched.send("The baker sold a loaf. " * 120, model="smollm2:135m", options={"num_predict": 1})
    assert "comes from OLLAMA_CONTEXT_LENGTH=512" in watched.until("truncated:")


def test_a_server_that_the_watch_starts_is_up_when_its_address_is_told(
    llama_cpp_bin,
    q8_gguf,
    watch,  # noqa: F811
):
    watched = watch(llama_cpp_bin / "llama-server", "--model", q8_gguf, "--context", "256")
    assert httpx.get(f"{watched.address}/health", trust_env=False, timeout=LIMIT_S).status_code == 200
    assert "Starting the server." in watched.said
