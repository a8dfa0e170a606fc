import os
from pathlib import Path

import pytest

from backends.duel.comparison import duel_job
from backends.duel.plan import Plan
from backends.history import library
from backends.history.reader import read_recording
from backends.model.errors import UsageError
from backends.system.files import data_folder
from tests.support.driving import as_prompt, follow, open_comparison, play_in, target, wait_until
from tests.support.folded import Folded, loaded
from tui.reports.json_report import json_report

FORMAT_1 = Path(__file__).with_name("format-1.jsonl")


def folded(path):
    duel = Folded()
    for event in read_recording(path):
        duel.apply(event)
    return duel


def test_a_recording_folds_to_the_same_report_and_holds_no_key(serve):
    a, b = target(serve(key="sesame", reasoning=("hm",)), api_key="sesame"), target(serve(key="x"), api_key="sesame")
    with open_comparison(a, b, save=True) as comparison:
        duel = play_in(comparison, rounds=2, warmup=1)
    path = comparison.recorder.path
    assert json_report(folded(path)) == json_report(duel)
    assert path.read_text().startswith('{"format":4,')
    assert "Bad key" in path.read_text()
    assert "sesame" not in path.read_text()
    assert os.stat(path).st_mode & 0o077 == 0


def test_text_is_on_disk_while_the_reply_still_streams(serve):
    with open_comparison(serve(hold_at=2), serve(), save=True) as comparison:
        comparison.start(duel_job(Plan(as_prompt("Hi"))))
        follow(comparison, Folded(), lambda duel: duel.runs and duel.runs[0].text)
        assert wait_until(lambda: folded(comparison.recorder.path).runs[0].text == "One two")


def test_a_running_duel_is_passed_over_and_not_called_killed(serve):
    with open_comparison(serve(hold_at=2), serve(), save=True) as comparison:
        comparison.start(duel_job(Plan(as_prompt("Hi"))))
        follow(comparison, Folded(), lambda duel: duel.runs and duel.runs[0].text)
        path = wait_until(lambda: comparison.recorder.path)
        wait_until(lambda: folded(path).runs)
        with pytest.raises(UsageError, match="still running"):
            library.find_recording(None)
        (older := path.with_name("older.jsonl")).write_bytes(path.read_bytes())
        os.utime(older, (0, 0))
        assert library.find_recording(None) == older
        running, killed = (json_report(loaded(each)) for each in (path, older))
    assert (b"still running" in running, b"killed" in running, b"killed" in killed) == (True, False, True)
    assert library.find_recording(None) == path


def test_many_names_cost_one_listing(monkeypatch):
    paths, listings = [Path(f"{number}.jsonl") for number in range(5)], []
    monkeypatch.setattr(library, "recordings", lambda: listings.append(1) or paths)
    assert (library.find_recordings([path.stem for path in paths]), len(listings)) == (paths, 1)


def test_a_folder_that_cannot_be_written_costs_only_the_recording(serve):
    data_folder().write_text("a file in the folder's place")
    with open_comparison(serve(), serve(), save=True) as comparison:
        duel = play_in(comparison)
    assert [run.ok for run in duel.runs] == [True, True]
    assert [notice.message.split(":")[0] for notice in duel.notices] == ["This duel is not being recorded"]


def test_a_format_1_recording_opens_whole():
    duel = folded(FORMAT_1)
    assert [(run.side, run.ok, run.usage.prompt_tokens) for run in duel.measured()] == [
        ("a", True, 512),
        ("b", True, 724),
    ]
    assert (duel.runs[0].counted.count.tokens, duel.backends["b"].engine, duel.ended.cancelled) == (
        703,
        "llama.cpp",
        False,
    )


def test_a_torn_last_line_is_left_out(tmp_path):
    (tmp_path / "torn").write_bytes(FORMAT_1.read_bytes()[:-9])
    assert list(read_recording(tmp_path / "torn")) == list(read_recording(FORMAT_1))[:-1]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"format":5}\n', "has format 5"),
        ("hello", "not an llmduel"),
        ('{"format":1}\n{]\n', "damaged: line 2 cannot be read"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, content, words):
    (tmp_path / "other").write_text(content)
    with pytest.raises(UsageError, match=words):
        list(read_recording(tmp_path / "other"))


def test_a_recording_that_lacks_a_line_is_refused_by_name(tmp_path):
    path = tmp_path / "edited"
    path.write_text(FORMAT_1.read_text().replace('"event":"prompt_added"', '"event":"machine_seen","facts":{}'))
    with pytest.raises(UsageError, match="edited is damaged"):
        library.load(path)
    assert "edited is damaged" in library.entry(path).fault
