"""`llmduel report` with several recordings, and with a chart as SVG."""

import csv
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from backends.recordings.recorder import Recorder
from tests.support.in_process import llmduel_here
from tests.support.soak import soak_events
from tests.tui.reports.test_reports import Page


@pytest.fixture
def two():
    paths = []
    for sides in (2, 3):
        recorder = Recorder(print)
        for event in soak_events(sides, rounds=6, hot=False):
            recorder.record(event)
        paths.append(recorder.path)
    return paths


def report(*words):
    done = llmduel_here("report", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def chart_texts(source):
    return [text.text for text in ElementTree.fromstring(source).iter("{http://www.w3.org/2000/svg}text")]


def test_several_recordings_make_one_file_in_the_order_given(two):
    alone = [json.loads(report(path, "--format", "json")) for path in two]
    assert json.loads(report(*two, "--format", "json")) == alone
    assert report(*two) == "\n---\n\n".join(map(report, two))
    headlines = [Page(report(path, "--format", "html")).within("h1")[0] for path in two]
    page = Page(report(*reversed(two), "--format", "html"))
    assert page.within("h1") == page.within("a") == headlines[::-1]
    rows = csv.DictReader(io.StringIO(report(*two, "--format", "csv").lstrip("\ufeff")))
    assert [row["recording"] for row in rows] == [two[0].stem] * 12 + [two[1].stem] * 18


def test_a_damaged_recording_among_several_is_named(two):
    two[1].write_text(two[1].read_text().replace('"side":"a"', '"side":7', 1))
    done = llmduel_here("report", *two)
    assert done.returncode == 2 and two[1].name in done.stderr and two[0].name not in done.stderr


def test_a_chart_is_chosen_by_its_number_or_its_title(two):
    report(two[0], "--output", "chart.svg")
    texts = chart_texts(Path("chart.svg").read_text("utf-8"))
    assert texts[0] == "Decode speed (higher is better)" and {"A stock", "B flash attention"} <= set(texts)
    assert chart_texts(report(two[0], "--chart", "By Round"))[0] == "Decode speed by round"
    done = llmduel_here("report", *two, "--chart", "99")
    listed = [line.split(maxsplit=1) for line in done.stderr.splitlines() if line.startswith(" ")]
    assert done.returncode == 2 and listed[-1][1] == "Over time"
    assert "C q8_0 KV cache" in chart_texts(report(*two, "--chart", listed[-1][0]))
    assert "--chart is for SVG" in llmduel_here("report", "--chart", "1", "--output", "page.html").stderr
