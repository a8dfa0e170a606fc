import base64
import csv
import hashlib
import io
import json
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace as changed
from rich.console import Console

from backends.commands.context import ContextProbing
from backends.commands.sweep.grid import grid_plans
from backends.commands.sweep.job import GridSweep
from backends.commands.sweep.points import SweepPoint
from backends.config import options
from backends.duel.plan import Plan
from backends.model import events
from backends.model.errors import Failure, UsageError
from backends.model.observations import Backend, ContextReport, Refusal, Usage
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.model.requests import SIDES, TextSpan
from tests.backends.recordings.test_reader import FORMAT_1
from tests.support.driving import as_prompt, follow, open_comparison
from tests.support.folded import Folded, loaded
from tests.support.made_up import MadeUp, exact
from tui import wording
from tui.reports.export import FORMATS, export
from tui.reports.markdown_report import cell
from tui.reports.terminal import closing_table
from tui.reports.view import headline

HOSTILE = (
    '=1+1;@SUM(A1) <script>x()</script> <img src=x onerror="x()"> </details></title> @octocat #12 GH-3 :tada: $x$ '
    "**bold** ~~gone~~ [link](http://x.invalid) www.x.invalid a|b \\| `\n\n# title\n```\n````\n[/] \x1b[31m \u202e é"
)
MARKDOWN = MarkdownIt("gfm-like")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self._open = [], [], []
        self.feed(source)

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))
        self._open.append(name)

    def handle_endtag(self, name):
        while self._open.pop() != name:
            pass

    def handle_data(self, data):
        self.texts.append((self._open[-1] if self._open else "", data))

    def within(self, *names):
        return [text for name, text in self.texts if name in names]


def terminal(duel):
    console = Console(file=io.StringIO(), width=80)
    console.print(closing_table(duel))
    return console.file.getvalue()


def html(duel):
    return Page(export(duel, "html").decode())


def markdown(duel):
    return Page(MARKDOWN.render(export(duel, "md").decode()))


def sheet(duel):
    return list(csv.DictReader(io.StringIO(export(duel, "csv").decode("utf-8-sig"), newline="")))


def begin(duel, point=None, at_once=1, **settings):
    both = {side: {"max_tokens": 256, **settings} for side in SIDES[:2]}
    start = events.DuelStarted(0, "2026-01-01", "alternating", 1, 0, "allow", 0.03, both, at_once=at_once, step=point)
    duel.apply(start)


def fail(duel, side, failure, round=1):
    number = duel.run(side, round, times=(), status="error").started.run
    duel.apply(events.RunEnded(number * 1000 + 1, number, "error", failure=failure))


def plain_duel():
    duel = MadeUp()
    duel.apply(events.MachineSeen(0, {"cpu": "Some CPU"}))
    duel.apply(events.ColdStarted(0, "a", 1234))
    for number in range(1, 9):
        duel.round_at(number, 50, 60 + number / 100)
    return duel


def quoting_sweep(text):
    """`text` is in each place that a prompt can reach, at a point that is not the last."""
    duel = MadeUp()
    begin(duel, SweepPoint({"system": text}, 2), system=text)
    cut = exact(900, template=text, cut=(TextSpan(0, 0, 40),))
    duel.run("a", prompt=text, text=text, count=cut, context=512, prompt_tokens=512, output_tokens=3)
    duel.run("b", prompt=text, text=f"x {text}", output_tokens=3, stop=text)
    fail(duel, "b", Failure("HTTP 500", "See the log.", text, detail=text), round=2)
    duel.apply(events.DuelEnded(0, more=True))
    begin(duel, SweepPoint({"system": f"{text}!"}, 2), system=f"{text}!")
    duel.round_at(1, 50, 50, prompt=text, text=text, count=exact(9, template=text))
    duel.apply(events.DuelEnded(0, failure=Failure("llmduel failed", detail=f"{text!r}.")))
    return duel


def hostile_duel():
    duel = quoting_sweep(HOSTILE)
    origin = {"program": HOSTILE}
    duel.apply(events.BackendSeen(0, "a", Backend("ollama", HOSTILE, HOSTILE, "chat", HOSTILE, origin=origin)))
    duel.apply(events.MachineSeen(0, {HOSTILE: HOSTILE}))
    duel.run("a", 2, stop=HOSTILE)
    return duel


def send_together(duel, side, starts):
    duel.apply(events.PromptAdded(0, 0, as_prompt("Hello there")))
    for start in starts:
        number = len(duel.runs) + 1
        duel.apply(events.RunStarted(0, number, side, 1, "measured", 0))
        duel.apply(events.RequestSent(0, number))
        for index in range(10):
            duel.apply(events.TextArrived(start + index / 10, number, "x"))
        duel.apply(events.RunEnded(start + 1, number, "ok", "length", Usage(output_tokens=10)))


def queueing_sweep():
    duel = MadeUp()
    for index, at_once in enumerate((1, 2, 4)):
        begin(duel, SweepPoint({"concurrency": at_once}, 3), at_once)
        send_together(duel, "a", [0.1 + place for place in range(at_once)])
        send_together(duel, "b", [0.1] * at_once)
        duel.apply(events.DuelEnded(5, more=index < 2))
    return duel


def length_sweep():
    duel = MadeUp()
    for index, tokens in enumerate((512, 4096, 16384, 131072)):
        begin(duel, SweepPoint({"prompt_tokens": tokens}, 4))
        keys = {"count": exact(tokens), "context": 8192, "output_tokens": 3, "times": (1.5, 1.52, 1.54)}
        for number in range(1, 7):
            duel.run("a", number, prompt_tokens=min(tokens, 8192), **keys)
            if index == 1:
                fail(duel, "b", Failure("The server hung up.", log="SIGSEGV in the runner"), number)
            elif index == 3:
                duel.run("b", number, times=(), status="error", refusal=Refusal(tokens, 32768))
            else:
                duel.run("b", number, prompt_tokens=tokens, **keys)
        duel.apply(events.DuelEnded(5, more=index < 3))
    return duel


def soak(rounds):
    """Ten seconds to a round. The GPU throttles in the second half."""
    duel, t = MadeUp(), 0
    duel.apply(events.PromptAdded(0, 0, as_prompt("Tell a story.")))
    for number in range(2 * rounds):
        side, hot = SIDES[number % 2], number >= rounds
        duel.apply(events.RunStarted(t, number, side, number // 2 + 1, "measured", 0))
        duel.apply(events.RequestSent(t, number))
        gpu = GpuReading(0, "Card", 60 + 24 * hot, 1700 - 300 * hot, limits=("thermal",) * hot)
        for _ in range(10):
            duel.apply(events.TextArrived(t := t + 0.5, number, "word "))
            duel.apply(events.SensorsRead(t, CpuReading(), {side: MemoryReading(gpus=(0,))}, (gpu,)))
        duel.apply(events.RunEnded(t, number, "ok", "length", Usage(output_tokens=10)))
    return duel


def test_every_format_gives_the_same_answer_and_figures():
    duel = plain_duel()
    page, issue, printed = html(duel), markdown(duel), terminal(duel)
    assert page.within("h1") == issue.within("h2") == [headline(duel)]
    assert {text.strip() for text in issue.within("td") if re.search(r"\d (ms|tok/s)", text)} <= set(page.within("td"))
    assert re.search(r"decode speed +50.0 tok/s +60.0 tok/s", printed)
    assert re.search(r"first load, once +1,234 ms +–", printed)
    assert {"50.0 tok/s", "1,234 ms", "Some CPU"} <= set(page.within("td"))
    report = json.loads(export(duel, "json"))
    assert [float(row["decode_tps"]) for row in sheet(duel)] == [run["decode_tps"] for run in report["runs"]]
    assert (report["date"], report["machine"], report["sweep"]) == ("2026-01-01", {"cpu": "Some CPU"}, None)


def test_the_terminal_leads_with_the_verdict_and_leaves_out_rows_that_say_nothing():
    duel = plain_duel()
    printed, details = terminal(duel), {"longest gap", "stalls", "runs finished", "reply tokens"}
    assert printed.startswith(headline(duel))
    assert not [title for title in (*details, "peak VRAM", "prefill speed") if title in printed]
    assert details <= set(html(duel).within("td"))
    fail(duel, "b", Failure("The server hung up."), round=9)
    assert re.search(r"runs finished +8 of 8 +8 of 9", terminal(duel))


@pytest.mark.parametrize("others", [(), ("seed",)])
def test_a_finding_for_both_sides_is_one_entry_and_an_ignored_setting_is_named_once(others):
    duel = MadeUp()
    duel.apply(changed(duel.started, chosen=dict.fromkeys(SIDES[:2], ("top_k",))))
    for side in SIDES[:2]:
        duel.apply(events.BackendSeen(0, side, changed(duel.backends[side], ignored=("top_k", *others))))
    duel.round_at(1, 50, 60)
    printed = " ".join(terminal(duel).split())
    assert printed.count("setting_ignored") == printed.count("ignores top_k on this route. Also seen on B.") == 1
    assert (printed.count("top_k"), printed.count("settings_differ")) == (1, len(others))
    assert ("does not take these settings: seed. Also seen on B." in printed) == bool(others)
    codes = [finding["code"] for finding in json.loads(export(duel, "json"))["findings"]]
    assert codes.count("setting_ignored") == codes.count("settings_differ") == 2


def test_one_doubt_about_both_prompts_is_one_note():
    printed = terminal(soak(rounds=2))
    assert (printed.count("Cannot tell"), printed.count("whether A (a) and B (b) read")) == (1, 1)


def test_the_result_of_context_is_the_same_kind_of_table():
    duel = Folded()
    begin(duel, ContextProbing())
    duel.context_reports = {"a": ContextReport(limit=4096, long_message="refuses", requests=9)}
    assert terminal(duel).startswith("Side A reads up to 4,096 tokens, and refuses a longer message.")
    duel.context_reports["b"] = ContextReport(longest_read=9000, requests=3)
    assert re.search(r"limit +4,096 tokens +not found.*is refused +–.*requests +9 +3", terminal(duel), re.S)


def test_an_unknown_format_names_the_known_ones():
    with pytest.raises(UsageError) as raised:
        export(plain_duel(), "pdf")
    assert "md, html, csv, json" in raised.value.advice


@pytest.mark.parametrize("format", FORMATS)
def test_a_duel_with_no_runs_exports_without_a_zero_for_a_figure(format):
    duel = Folded()
    begin(duel, SweepPoint({"concurrency": 4}, 2), 4)
    for report in (export(duel, format), export(MadeUp(), format)):
        assert report
        assert not re.search(rb"\b0(\.0)? (ms|tok/s)|_(ms|tps)\": 0", report)


def test_hostile_text_stays_text_in_markdown():
    issue = markdown(hostile_duel())
    own = {"h2", "h3", "p", "ul", "li", "strong", "code", "pre", "details", "summary"}
    assert {name for name, _ in issue.tags} == own | {"table", "thead", "tbody", "tr", "th", "td"}
    assert set(issue.within("strong")) <= {"A", "B", "failure", "warning", "note"}
    assert not re.search(r"[@$]|#\d|:tada:|GH-3|www", "".join(text for name, text in issue.texts if name != "code"))
    assert wording.escape_controls(HOSTILE) + "\n" in issue.within("code")


@given(st.lists(st.sampled_from([*"`\\|*_~<>[]()!&#@:;.-= \na1é", "&amp;", "http://x.invalid"])).map("".join))
def test_any_text_comes_back_from_a_markdown_cell(text):
    page = Page(MARKDOWN.render(f"| h | h |\n|---|---|\n| {cell(text)} | end |"))
    assert {name for name, _ in page.tags} <= {"table", "thead", "tbody", "tr", "th", "td", "code"}
    *shown, last = page.within("td", "code")
    assert ("".join(shown).split(), last) == (text.split(), "end")


def test_only_what_github_would_act_on_is_a_code_span():
    own = "llama.cpp at 10:36:02+00:00, top_p: (--set a:num_ctx=1024), OLLAMA_CONTEXT_LENGTH=1024. 1.02× ±3%"
    assert cell(own) == own
    assert cell("“@octocat”, and :100: or *x* at x.io.") == r"“`@octocat`”, and `:100:` or \*x\* at `x.io`."
    assert set(markdown(loaded(FORMAT_1)).within("code")[:3]) == {
        "http://127.0.0.1:21420",
        "b1-3c585b3",
        "http://127.0.0.1:21492",
    }


def test_markdown_fits_in_an_issue_however_long_the_texts():
    assert len(export(quoting_sweep("some words " * 20 + "x" * 100_000), "md").decode()) < 65_536


def test_hostile_text_stays_text_in_html_and_the_page_needs_nothing_else():
    page = html(hostile_duel())
    assert not {name for name, _ in page.tags} & {"script", "img", "a", "link", "iframe"}
    assert not [key for _, keys in page.tags for key in keys if key.startswith(("on", "src", "href", "style"))]
    assert wording.escape_controls(HOSTILE) in page.within("div")
    assert page.within("ins")
    (style,), (policy,) = page.within("style"), (keys["content"] for _, keys in page.tags if "http-equiv" in keys)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}'")
    assert not re.search(r"url\(|@import", style)


def test_no_cell_of_the_csv_is_a_formula_whichever_the_separator():
    duel = hostile_duel()
    duel.run("b", 2, text=' \t-2+3\r\n=4;"+5')
    data = export(duel, "csv")
    assert data.startswith(b"\xef\xbb\xbf")
    assert data.count(b"\r\n") == data.count(b"\n") == 1 + sum(len(part.runs) for part in duel.parts)
    for separator in ",;":
        rows = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=separator)
        assert not [text for row in rows for text in row if text.strip().startswith(tuple("=+-@"))]
    assert sheet(duel)[0]["text"].startswith("'=1+1")


def test_the_csv_has_a_row_for_each_run_of_each_point_and_leaves_the_unknown_empty():
    rows = sheet(queueing_sweep())
    assert [row["sweep_value"] for row in rows] == ["1"] * 2 + ["2"] * 4 + ["4"] * 8
    assert {(row["prefill_tps"], row["peak_vram_bytes"], row["decode_tps"]) for row in rows} == {("", "", "10.0")}


@pytest.mark.parametrize("render", [*(lambda duel, f=f: export(duel, f).decode() for f in FORMATS), terminal])
def test_a_private_report_quotes_nothing(render):
    duel = quoting_sweep("SECRET words that no one else may read")
    duel.private = True
    report = render(duel)
    assert "SECRET" not in report
    assert "HTTP 500" in report
    duel.private = False
    assert "SECRET" in render(duel)


def test_private_json_keeps_its_keys():
    duel = quoting_sweep("SECRET")
    public, duel.private = json.loads(export(duel, "json")), True
    private = json.loads(export(duel, "json"))
    assert [run.keys() for run in private["runs"]] == [run.keys() for run in public["runs"]]
    assert {(run["text"], run["reasoning"], run["log"]) for run in private["runs"]} == {(None, None, None)}
    assert private["setups"]["a"]["template"] is None
    assert [point["value"] for point in private["sweep"]["points"]] == ["(text 1)", "(text 2)"]
    assert private["outputs"]["identical"] is public["outputs"]["identical"] is False


def test_a_sweep_says_which_side_queues():
    duel = queueing_sweep()
    printed = terminal(duel)
    assert headline(duel) == "Total tok/s with 4 requests at once: 10.0 on A (a) and 40.0 on B (b). A (a) queues."
    at_four = "4 total tok/s 10.0 40.0 request tok/s 10.0 10.0 TTFT 1,600 ms 100 ms slowest TTFT 3,100 ms 100 ms"
    assert f"{at_four} served at once 1 of 4 4 of 4" in " ".join(printed.split())
    assert "A (a) queues: of 4 requests sent together it served 1 at a time" in printed
    assert "B (b) served 4 requests at once" in printed


def test_replies_that_come_in_one_burst_prove_no_queue():
    duel = MadeUp()
    begin(duel, SweepPoint({"concurrency": 2}, 1), 2)
    for side in "aabb":
        duel.run(side, times=(0.5,))
    assert "queue" not in terminal(duel)
    assert json.loads(export(duel, "json"))["sweep"]["points"][0]["a"]["served_at_once"] is None


def test_a_sweep_marks_invalid_points_in_words_and_shows_an_earlier_failure_once():
    duel = length_sweep()
    printed = terminal(duel)
    assert re.search(r"16384 A a +50.0 █+ TRUNCATED", printed)
    assert re.search(r"B b +– FAILED", printed)
    assert re.search(r"B b +– TOO LONG", printed)
    assert "…" not in printed
    assert printed.count("B (b) failed at prompt_tokens=4096: The server hung up.") == printed.count("SIGSEGV") == 1
    assert "B b: FAILED at 4,096; TOO LONG at 131,072" in " ".join(html(duel).within("text"))
    assert headline(duel).startswith("B (b) decodes as fast as A (a) at prompt_tokens=512. No verdict at")
    assert headline(duel).endswith("16384, 131072: B failed; A's prompt was truncated.")


def test_a_sweep_that_was_stopped_says_so():
    duel = MadeUp()
    begin(duel, SweepPoint({"num_thread": 1}, 3))
    duel.apply(events.DuelEnded(1, cancelled=True))
    assert headline(duel).endswith("Stopped in point 1 of 3.")
    assert "unfinished" in terminal(duel)


def test_the_json_of_a_real_sweep_holds_every_point(serve):
    with open_comparison(serve(), serve()) as comparison:
        plans = grid_plans(comparison.targets, {"concurrency": [1, 2]}, lambda _: Plan(as_prompt("Hello there")))
        comparison.start(GridSweep(plans))
        duel = follow(comparison, Folded(), lambda duel: duel.over)
    report = json.loads(export(duel, "json"))
    assert [run["point"] for run in report["runs"]] == [1, 1, 2, 2, 2, 2]
    alone, together = report["sweep"]["points"]
    assert (report["sweep"]["key"], together["at_once"], together["verdicts"]) == ("concurrency", 2, None)
    assert alone["verdicts"].keys() == report["verdicts"].keys()
    assert together["a"]["total_tps"] > 0
    assert report["summary"]["a"]["ttft_ms"]["median"] is None
    assert report["machine"]["python"]
    assert report["backends"]["a"]["origin"] is None


def test_an_hour_long_soak_makes_a_small_page_with_its_throttling_marked():
    data = export(soak(rounds=360), "html")
    assert len(data) < 100_000
    labels = set(Page(data.decode()).within("text"))
    assert {"round", "tok/s", "minutes", "GPU temperature, °C", "GPU clock, MHz", "thermal throttling"} <= labels


def test_the_format_flag_offers_every_format():
    assert tuple(FORMATS) == options.FORMATS
