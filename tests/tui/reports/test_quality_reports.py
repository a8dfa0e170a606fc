import csv
import io
import json

import pytest
from msgspec.structs import replace
from rich.console import Console

from backends.commands.compare import matches
from backends.history import library
from backends.model import events
from backends.model.errors import UsageError
from backends.model.observations import Position
from backends.recordings.recorder import Recorder
from tests.support.folded import loaded
from tests.support.made_up_quality import DAMAGED, SAME, SHIFTED, folded, made_up_quality, quality_events, run_events
from tests.support.staged import Script
from tui.colours import ON_DARK
from tui.commands.quality.forks import forks_of, visible
from tui.reports.export import FORMATS, export
from tui.reports.history import history_row
from tui.reports.terminal import closing_table, replies_diff
from tui.reports.view import headline

MARKUP = b" <b>[/x]`@y\x1b"


def drawn(renderable, width=80):
    console = Console(file=io.StringIO(), width=width)
    console.print(renderable)
    return console.file.getvalue()


def texts(duel):
    shown = {"table": drawn(closing_table(duel)), "screen": drawn(replies_diff(duel, ON_DARK))}
    return shown | {name: export(duel, name).decode() for name in FORMATS}


def forking(a_logprobs, b_logprobs, token=b" north"):
    """One prompt, on which the sides agree for a token, and then A takes " south"."""
    made = [each for each in quality_events(SAME, prompts=1, ended=False) if not isinstance(each, events.RunEvent)]
    made = [each for each in made if not isinstance(each, events.RunStarted)]
    shared = Position(b"Sail", (b"Sail", b"Row"), (-0.1, -3))
    a, b = Position(b" south", (b" south", token), a_logprobs), Position(token, (token, b" south"), b_logprobs)
    after = Position(b" today", (b" today", b" now"), (-0.1, -3))
    made += run_events(1, "a", 1, (shared, a, after)) + run_events(2, "b", 1, (shared, b, after))
    return folded([*made, events.DuelEnded(3)])


def test_each_side_has_its_grade_and_one_with_no_figure_has_the_reason():
    duel = made_up_quality(SAME, SHIFTED, DAMAGED, None)
    found = json.loads(export(duel, "json"))["quality"]
    assert [each["outcome"] for each in found.values()] == ["same", "shifted", "damaged", "unknown"]
    assert found["c"]["low"] < found["c"]["kl"] < found["c"]["high"] and found["c"]["floor_kl"] == 0
    assert (found["e"]["kl"], found["e"]["reason"], found["e"]["forks"]) == (None, "E gave no logprobs", [])
    assert found["e"]["checks"]["e"]["replies"] == 15 and found["e"]["timed"] is None
    kls = [fork["kl"] for fork in found["d"]["forks"]]
    assert len(kls) > 5 and kls == sorted(kls, reverse=True)
    shown = texts(duel)
    for name in ("table", "md", "html"):
        said = " ".join(shown[name].split())
        assert "is DAMAGED" in said and "E has no grade: E gave no logprobs." in said and "does not prove" in said


@pytest.mark.parametrize(
    ("noises", "prompts", "said"),
    [
        ((SAME,), 15, "B (b) is the same as A (a): their top tokens agree at 96% of 237 positions, with a KL"),
        (
            (SHIFTED,),
            15,
            "B (b) is shifted from A (a): their top tokens agree at 81% of 79 positions, "
            "with a KL divergence of 0.035 (95% interval: 0.023 to 0.053).",
        ),
        ((SHIFTED,), 1, "with a KL divergence of 0.025. More prompts could change that grade."),
        (({"code": DAMAGED},), 15, "is DAMAGED, against A (a) on code prompts: their top tokens agree at 57% of 7"),
        ((None,), 15, "B (b) has no grade: B gave no logprobs."),
        ((None, None), 15, "B (b) and C (c) are not graded."),
        ((SAME, SHIFTED, DAMAGED, None), 15, "2.18). C (c) is shifted. E (e) is not graded. B (b) is the same as A."),
    ],
)
def test_the_headline_gives_the_figures_behind_the_worst_grade(noises, prompts, said):
    assert said in headline(made_up_quality(*noises, prompts=prompts))


def test_replies_that_are_worse_are_not_called_the_same_in_the_next_breath():
    made = quality_events(SAME)
    of_b = {event.run for event in made if isinstance(event, events.RunStarted) and event.side == "b"}
    for place, event in enumerate(made):
        if isinstance(event, events.TextArrived) and event.run in of_b:
            made[place] = replace(event, text="\N{REPLACEMENT CHARACTER}")
    assert "clearly WORSE than A's. By its predictions alone, B (b) is the same as A (a)" in headline(folded(made))


def test_no_format_gives_a_speed_of_the_checks_own_runs():
    duel = folded(
        [
            replace(e, usage=replace(e.usage, decode_ms=5)) if isinstance(e, events.RunEnded) else e
            for e in quality_events(SHIFTED)
        ]
    )
    shown = texts(duel)
    times = ("ttft_ms", "decode_tps", "prefill_tps", "total_ms", "overhead_ms", "stalls", "longest_gap_ms")
    runs = json.loads(shown.pop("json"))["runs"]
    assert {run[key] for run in runs for key in times} | {run["server"]["decode_ms"] for run in runs} == {None}
    assert {row[key] for row in csv.DictReader(io.StringIO(shown.pop("csv"))) for key in times} == {""}
    assert not any("tok/s" in text or "TTFT" in text for text in shown.values())


def test_the_speed_is_that_of_the_timed_duel_before_it_and_one_recording_holds_both():
    script = Script().start(6).rounds(6)
    script.add(events.DuelEnded, more=True)
    later = [replace(each, run=each.run + 100) if hasattr(each, "run") else each for each in quality_events(SHIFTED)]
    recorder = Recorder(print)
    for event in [*script.events, *later]:
        recorder.record(event)
    (path,) = library.recordings()
    duel = loaded(path)
    timed = json.loads(export(duel, "json"))["quality"]["b"]["timed"]
    assert [round(timed[side]["decode_tps"]) for side in "ab"] == [52, 61] and timed["b"]["verdict"]["outcome"] == "b"
    assert "from a separate timed duel of 6 rounds" in " ".join(drawn(closing_table(duel)).split())
    with pytest.raises(UsageError, match="is a quality check"):
        matches(duel, duel, 0.03)


def test_a_duel_of_a_against_itself_lends_no_speed():
    timed = Script().start(2).rounds(2).end().events
    noise = [replace(each, noise=True) if isinstance(each, events.DuelStarted) else each for each in timed]
    assert folded([*timed, *quality_events(SAME, prompts=1)]).earlier
    assert folded([*noise, *quality_events(SAME, prompts=1)]).earlier is None


def test_the_history_names_a_check():
    recorder = Recorder(print)
    for event in quality_events(SAME, prompts=1):
        recorder.record(event)
    assert "quality check" in history_row(library.entry(recorder.path), 40)[-1]


def test_a_near_tie_is_told_from_a_confident_disagreement():
    (tie,) = forks_of(forking((-0.7, -0.8), (-0.7, -0.8))).worst
    (sure,) = forks_of(forking((-0.1, -3), (-0.1, -3))).worst
    assert "token 2: a near tie" in tie.title and "token 2: a confident disagreement" in sure.title
    assert sure.shared == "Sail" and [each.split() for each in sure.choices["b"]] == [
        ["␣north", "90%"],
        ["␣south", "5.0%"],
    ]
    assert sure.reply == [("close", "Sail"), ("fork", "⟦␣north⟧"), ("after", " today")]


@pytest.mark.parametrize(
    ("token", "shown"),
    [(" a\n\t", "␣a↵⇥"), ("", "(no text)"), ("\u0301", "◌\u0301"), ("\u200b\xa0", "\\u200b\\xa0"), ("\r", "\\r")],
)
def test_a_token_that_draws_nothing_is_made_visible(token, shown):
    assert visible(token) == shown


def test_a_token_stays_text():
    shown = texts(forking((-0.1, -3), (-0.1, -3), MARKUP))
    assert all("␣<b>[/x]`@y\\x1b" in shown[name] for name in ("table", "screen", "md"))
    assert "␣&lt;b&gt;[/x]`@y\\x1b" in shown["html"] and "<b>[" not in shown["html"]
    assert not any("\x1b" in text for text in shown.values())
    assert json.loads(shown["json"])["quality"]["b"]["forks"][0]["b"]["token"] == MARKUP.decode()


def test_no_text_removes_tokens_and_keeps_probabilities():
    duel = forking((-0.1, -3), (-0.1, -3))
    duel.private = True
    shown = texts(duel)
    assert not [
        (name, word) for name, text in shown.items() for word in ("Sail", "north", "south", "harbour") if word in text
    ]
    assert all("#1\N{NO-BREAK SPACE}90%" in shown[name] for name in ("table", "screen", "md", "html"))


def test_sides_with_one_grade_share_a_sentence():
    assert "B and D predict the same tokens as A" in export(made_up_quality(SAME, SHIFTED, SAME), "md").decode()
