import json

import pytest
from msgspec.structs import replace

from backends.analysis.prompts.lost_text import fix_for, losses
from backends.analysis.prompts.token_use import Fate, parts_of, total
from backends.analysis.prompts.truncation import check_prompt
from backends.commands import findings
from backends.model.requests import Image, Message, Prompt, Tool, marked
from backends.prompts.builtin import filler
from backends.tokens.parts import places, shows_tools
from tests.support.agent import TOOLS, agent_prompt
from tests.support.driving import open_comparison, play, play_in
from tests.support.screens import live, shown, until
from tui.reports.export import export
from tui.reports.token_use import token_table
from tui.screens.prompt import PromptScreen

PICTURE = (Image("aGk=", "image/png"),)


def first_run(serve, prompt, *engine, **script):
    duel = play(serve(*engine, **script), serve(context_length=10**6), prompt)
    return duel, duel.measured("a")[0]


def said(duel, code):
    return next(f"{found.message} {found.advice}" for found in findings(duel) if found.code == code)


@pytest.mark.parametrize(("engine", "estimated"), [("ollama", False), ("llama.cpp", False), ("vllm", True)])
def test_an_agents_request_is_counted_whole_and_its_rows_add_up(serve, engine, estimated):
    _, run = first_run(serve, agent_prompt(), engine)
    check, parts = check_prompt(run), parts_of(run)
    assert (check.state, total(parts), len(parts)) == ("intact", check.read, 12 + 8 + 1)
    assert {(part.fate, part.estimated) for part in parts} == {(Fate.KEPT, estimated)}
    assert estimated or parts[0].tokens == len("You are a careful coding agent.")


@pytest.mark.parametrize("engine", ["ollama", "llama.cpp", "vllm"])
def test_a_template_that_leaves_out_the_tools_is_a_loss_that_no_context_length_fixes(serve, engine):
    _, run = first_run(serve, agent_prompt(), engine, renders_tools=False)
    assert (losses(run), fix_for(run).settings) == (["tools_left_out"], {})
    assert {part.fate for part in parts_of(run) if part.kind == "tool"} == {Fate.LEFT_OUT}
    assert total(parts_of(run)) == check_prompt(run).sent


@pytest.mark.parametrize("renders_tools", [True, False])
@pytest.mark.parametrize("engine", ["openai", "tabbyapi"])
def test_tools_that_cannot_be_counted_raise_no_flag(serve, engine, renders_tools):
    prompt = replace(agent_prompt(), tools=tuple(replace(tool, description=" ".join(filler(4))) for tool in TOOLS))
    _, run = first_run(serve, prompt, engine, renders_tools=renders_tools, context_length=10**5)
    check, count = check_prompt(run), run.counted.count
    assert (check.state, check.exact) == ("unknown", False)
    assert count.low <= check.read <= count.high


def test_respelled_tools_are_shown_and_a_mere_mention_of_tools_is_not():
    bare = "<user>Use read_file.<call>read_file"
    assert shows_tools(TOOLS, f"type ReadFile = (path: string);{bare}", bare)
    assert not shows_tools(TOOLS, f"You can call tools.{bare}", bare)


def test_parts_are_found_where_a_template_escapes_results_and_describes_a_tool_before_naming_it():
    prompt = Prompt((Message("user", "Go search"), Message("tool", 'a "b"\nc')), TOOLS[2:4])
    tools = [f"{tool.description}\ntype {tool.name} = (path: string);" for tool in prompt.tools]
    render = f"<system>{tools[0]}\n{tools[1]}<user>Go search<tool>{json.dumps(prompt.messages[1].content)}<assistant>"
    found = [render[start:end].strip() for start, end in places(prompt, render)]
    assert found == ["Go search", r"a \"b\"\nc", *tools]


@pytest.mark.parametrize("extra", [0, 700])
@pytest.mark.parametrize("engine", ["ollama", "llama.cpp", "vllm", "openai"])
def test_an_image_leaves_the_prompt_neither_intact_nor_truncated(serve, engine, extra):
    prompt = Prompt((Message("user", "What is this?", PICTURE),))
    _, run = first_run(serve, prompt, engine, report=lambda count: count + extra)
    check = check_prompt(run)
    assert (check.state, "image" in check.reason, losses(run)) == ("unknown", True, [])


def test_a_dropped_message_is_a_fact_beside_an_image(serve):
    prompt = Prompt((Message("user", "ab" * 200), Message("assistant", "Yes."), Message("user", "And this?", PICTURE)))
    _, run = first_run(serve, prompt, context_length=200)
    assert losses(run) == ["messages_dropped"]
    assert [part.fate for part in parts_of(run)[:3]] == [Fate.DROPPED, Fate.UNKNOWN, Fate.UNKNOWN]


def test_tools_that_fill_the_context_are_named_as_the_cause(serve):
    duel = play(serve(context_length=1000), serve("llama.cpp", context_length=1000), agent_prompt())
    for code, run in zip(("truncated", "rejected_too_long"), (*duel.measured("a"), *duel.measured("b")), strict=True):
        tools = total([part for part in parts_of(run) if part.kind == "tool"])
        assert f"Your 12 tools take {tools:,} tokens of a context length of 1,000." in said(duel, code)
        assert "offer fewer tools" in said(duel, code)
    tools = [part.fate for part in parts_of(duel.measured("a")[0]) if part.kind == "tool"]
    assert (tools[0], tools.count(Fate.PARTLY_CUT), tools[-1]) == (Fate.CUT, 1, Fate.KEPT)


def test_tools_that_the_template_leaves_out_are_not_blamed_for_a_refusal(serve):
    duel, run = first_run(serve, agent_prompt(steps=6), "llama.cpp", context_length=500, renders_tools=False)
    assert "Your 12 tools" not in said(duel, "rejected_too_long")
    assert total([part for part in parts_of(run) if part.fate is Fate.REFUSED]) == check_prompt(run).sent


def test_one_long_result_is_named_as_the_cause(serve):
    duel, _ = first_run(serve, agent_prompt(last_result="ab " * 2000 + "c"), "llama.cpp")
    assert "The tool result of run_tests in message 8 takes 6,001 tokens" in said(duel, "rejected_too_long")


@pytest.mark.parametrize("kind", ["md", "html", "json"])
def test_reports_have_the_rows_and_a_private_one_names_no_tool(serve, kind):
    duel, _ = first_run(serve, agent_prompt(last_result="ab " * 2000))
    assert b"git_diff" in export(duel, kind)
    duel.private = True
    assert not [tool.name for tool in TOOLS if "_" in tool.name and tool.name.encode() in export(duel, kind)]


@pytest.mark.parametrize("engine", ["ollama", "llama.cpp"])
def test_500_messages_take_few_requests_and_few_rows(serve, engine):
    server = serve(engine)
    with open_comparison(server, serve()) as comparison:
        duel = play_in(comparison, agent_prompt(steps=249), rounds=2)
    run = duel.measured("a")[0]
    assert sum(route in ("/api/chat", "/apply-template", "/tokenize") for route in server.routes) < 30
    rows = token_table(run, private=False, most_rows=12).rows
    tokens = [int(row.cells[1].lstrip("~").replace(",", "")) for row in rows]
    assert len(rows) < 16
    assert sum(tokens[:-1]) == tokens[-1] == check_prompt(run).sent
    assert len(json.loads(export(duel, "json"))["token_use"][0]["parts"]) == 500 + 12 + 1


def test_the_parts_are_counted_once_for_all_rounds(serve):
    short, long = serve("llama.cpp"), serve("llama.cpp")
    play(short, serve(), agent_prompt(), rounds=2)
    duel = play(long, serve(), agent_prompt(), rounds=5)
    for route in ("/tokenize", "/apply-template"):
        assert long.routes.count(route) - short.routes.count(route) == 5 - 2
    assert all(total(parts_of(run)) == check_prompt(run).read for run in duel.measured())


async def test_the_prompt_screen_opens_with_the_rows(serve):
    duel, _ = first_run(serve, agent_prompt(steps=249))
    async with live(serve(), serve(), size=(120, 40)) as (app, _):
        await app.push_screen(PromptScreen(duel))
        await until(app, "tools 1–12", "dropped", "total")
        lines = [line[:60] for line in shown(app).splitlines()]
        names = ("tools 1–12", "template", "total")
        assert len({next(line.index(name) for line in lines if name in line) for name in names}) == 1


def test_tools_whose_descriptions_begin_alike_each_keep_their_own_row():
    tools = [Tool(name, "Use this tool when needed. " + "More. " * 30) for name in ("first", "second", "third")]
    prompt = marked(Prompt((Message("user", "Hello"),), tuple(tools)), "[Run 12345678]\n")
    text = "".join(f"<{tool.name}: {tool.description}>" for tool in prompt.tools) + prompt.messages[0].content
    assert [start for start, _ in places(prompt, text)[1:]] == [text.index(tool.name) for tool in tools]
