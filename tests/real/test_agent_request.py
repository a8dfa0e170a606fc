"""A dozen tools, three calls and their results, counted on real servers."""

import httpx
import pytest

from backends.analysis.prompts.lost_text import losses
from backends.analysis.prompts.token_use import Fate, parts_of, total
from backends.analysis.prompts.truncation import check_prompt
from backends.commands import findings
from backends.protocols.requests import read_request
from tests.support.agent import agent_prompt
from tests.support.driving import play, target
from tests.support.real import llama_server

_GO_TOOLS = "{{ range $.Tools }}\n{{ json . }}{{ end }}"
_GO = """<|im_start|>system
{{ .System }}TOOLS<|im_end|>
{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ if eq .Role "user" }}OFFERED{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
_JINJA = """{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}{% if loop.first and tools %}{% for tool in tools %}
{{ tool | tojson }}{% endfor %}{% endif %}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def ollama_side(ollama, context_length, in_system=_GO_TOOLS, in_user=""):
    template = _GO.replace("TOOLS", in_system).replace("OFFERED", in_user)
    body = {"model": "agent", "from": "smollm2:135m", "template": template, "stream": False}
    httpx.post(f"{ollama.url}/api/create", json=body, trust_env=False, timeout=60).raise_for_status()
    return target(ollama, model="agent", chosen={"num_ctx": context_length, "num_thread": 1, "max_tokens": 1})


@pytest.fixture(scope="module")
def tool_llama(llama_cpp_bin, two_layer_gguf, tmp_path_factory):
    (template := tmp_path_factory.mktemp("template") / "tools.jinja").write_text(_JINJA)
    flags = ("--jinja", "--chat-template-file", template, "-t", "1")
    with llama_server(llama_cpp_bin, two_layer_gguf, *flags, sizes=("-c", "1280", "-np", "1")) as server:
        yield target(server, chosen={"max_tokens": 2})


def test_both_counts_are_exact_and_every_part_is_found(small_ollama, tool_llama):
    runs = play(ollama_side(small_ollama, 1280), tool_llama, agent_prompt()).measured()
    assert len(runs) == 2
    for run in runs:
        check, parts = check_prompt(run), parts_of(run)
        assert (check.state, check.exact, check.read) == ("intact", True, total(parts))
        assert {(part.fate, part.estimated) for part in parts} == {(Fate.KEPT, False)}
        assert all(30 < part.tokens < 90 for part in parts if part.kind == "tool")


def test_a_small_context_loses_the_history_and_the_first_tools(small_ollama, llama):
    duel = play(ollama_side(small_ollama, 384), target(llama, chosen={"max_tokens": 2}), agent_prompt())
    (run,) = duel.measured("a")
    assert (losses(run), check_prompt(run).exact) == (["messages_dropped", "tokens_cut"], True)
    fates = [part.fate for part in parts_of(run) if part.kind == "message"]
    assert fates[1:] == [Fate.DROPPED] * 6 + [Fate.KEPT], "the last result stays without its call"
    tools = [part.fate for part in parts_of(run) if part.kind == "tool"]
    assert (tools[0], tools[-1]) == (Fate.CUT, Fate.KEPT)
    assert "Your 12 tools take" in next(finding.message for finding in findings(duel) if finding.side == "a")
    assert "tools_left_out" in losses(duel.measured("b")[0]), "the model's own template has no place for tools"


def test_tools_go_with_the_message_that_a_template_puts_them_in(small_ollama):
    side = ollama_side(small_ollama, 384, in_system="", in_user=_GO_TOOLS)
    run = play(side, side, agent_prompt()).measured()[0]
    lost = [(part.kind, part.index) for part in parts_of(run) if part.fate is Fate.DROPPED]
    assert lost == [*(("tool", index) for index in range(12)), ("message", 1)]


def _in_parts(api):
    def parts(*texts, kind="input_text" if api == "responses" else "text"):
        return [{"type": kind, "text": text} for text in texts]

    system, user = parts("Be brief.", "Be kind.", "Be right."), parts("Name a colour.", "Only one.")
    body = {
        "anthropic": {"system": system, "messages": [{"role": "user", "content": user}], "max_tokens": 1},
        "responses": {"input": [{"role": "system", "content": system}, {"role": "user", "content": user}]},
        "openai": {"messages": [{"role": "system", "content": system}, {"role": "user", "content": user}]},
    }[api]
    return read_request({"model": "m", **body}, "body.json")


@pytest.mark.parametrize("api", ["anthropic", "responses", "openai"])
def test_text_in_several_parts_is_counted_as_each_route_joins_it(small_ollama, llama, api):
    side = target(small_ollama, model="smollm2:135m", api=api, chosen={"max_tokens": 1})
    runs = play(side, target(llama, api=api, chosen={"max_tokens": 2}), _in_parts(api)).measured()
    checks = [check_prompt(run) for run in runs]
    assert [(check.state, check.exact, check.read - check.sent) for check in checks] == [("intact", True, 0)] * 2
    assert not any(part.estimated for run in runs for part in parts_of(run))
