"""`format-1/` and `format-2/` hold recordings that releases made, each beside the JSON report that was given then."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from backends.history.migration import from_format_1
from backends.history.reader import read_recording
from backends.model.errors import Failure
from backends.model.reasons import Doubt, DoubtCause, Missing, MissingCause, missing_text
from backends.model.setup import Weights
from tests.support.folded import loaded
from tui.reports.export import FORMATS, export
from tui.reports.json_report import json_report

RELEASED = Path(__file__).with_name("format-1")
PROCESS_ADVICE = "Give --process the server's process id, or leave it out."
VRAM_ADVICE = (
    "A longer context takes more VRAM, and the GPU has 17.0 GiB free: check afterwards that the model still fits."
)
REWORDED = {
    "'s window shifted": "'s context shifted",
    "in a window of": "with a context length of",
    "its window of": "its context length of",
    "It cut ": "It truncated ",
    "cuts a prompt to its window": "truncates a prompt to its context length",
    "replies part": "replies differ",
    "gauges could": "sensors could",
    "to mend": "to fix",
    "an image's tokens are not known to llmduel, so the": "llmduel cannot count an image's tokens, so this",
    "An image's tokens are not known to llmduel, so the": "llmduel cannot count an image's tokens, so this",
    "near the start: by inference, ": "near the start, probably ",
    "the oldest were forgotten on the way": "it dropped the oldest",
    "slowed itself for heat at up to 91 °C, so these speeds measure its cooling. It": (
        "was thermally throttled (91 °C). That"
    ),
    "Wait for it with --cool-to, improve the airflow or lower its power limit.": (
        "Improve the airflow, lower its power limit, or let it cool between runs with --cool-to."
    ),
    "Make them equal, unless they are what you are testing.": "",
    "Builds, templates and settings can each change a reply, even at temperature 0.": (
        "That is common: `llmduel quality` tells whether it matters."
    ),
    "server's call is sound": "server gets the call right",
    "=1024. Its /v1 route ignores num_ctx.": "=1024, or put `PARAMETER num_ctx 1024` in a Modelfile.",
}


def values(tree, path=()):
    if not tree or not isinstance(tree, dict | list):
        return {path: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {place: leaf for key, branch in branches for place, leaf in values(branch, (*path, key)).items()}


def migrated(event, **fields):
    return from_format_1(json.dumps({"event": event, "t": 1, **fields}).encode())


@pytest.mark.parametrize("name", ["truncated", "failed", "refused", "sweep", "../format-2/agent"])
def test_every_value_of_the_released_report_is_still_there(name):
    text = (RELEASED / f"{name}.json").read_text(encoding="utf-8")
    for old, new in REWORDED.items():
        text = text.replace(old, new)
    text = re.sub(
        r", which may account for a gap: context (\S+) against (\S+)\.",
        r" in context (A: \1; B: \2), which may account for a gap.",
        text,
    )
    if name == "failed":
        text = text.replace("`llmduel doctor` says how to fix that.", PROCESS_ADVICE)
    if name == "truncated":
        text = text.replace("in a Modelfile.", f"in a Modelfile. {VRAM_ADVICE}")
    then, today = values(json.loads(text)), values(json.loads(json_report(loaded(RELEASED / f"{name}.jsonl"))))
    assert {place: today.get(place, "gone") for place in then} == then


@pytest.mark.parametrize("format", FORMATS)
def test_no_text_withholds_the_servers_words(format):
    duel = loaded(RELEASED / "failed.jsonl")
    assert "runner died" in str(export(duel, format))
    duel.private = True
    report = str(export(duel, format))
    assert ("HTTP 500 (details left out)." in report, "runner died" in report, "secret" in report) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        ("via ssh", Missing(MissingCause.FORWARDED, "ssh")),
        ("GPU unreadable: Driver Not Loaded", Missing(MissingCause.GPU_UNREADABLE, "Driver Not Loaded")),
        ("--process: several match", Missing(MissingCause.SEVERAL_MATCH)),
        ("HTTP 500", Missing(MissingCause.SCRAPE_FAILED, "HTTP 500")),
    ],
)
def test_a_missing_figure_keeps_its_reason(text, missing):
    reading = migrated("sensors", cpu={}, memory={"a": {"rss_missing": text}})
    assert (reading.memory["a"].rss_missing, missing_text(missing)) == (missing, text)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("The count is a guess: llmduel does not know how this model splits text", Doubt(DoubtCause.GUESSED)),
        ("The count was 1200 on a test prompt, and the server's 1210", Doubt(DoubtCause.TEST_DIFFERED, 1200, 1210)),
        (
            "Counting fault: the server made 1,210 tokens of a prompt counted as 1,200",
            Doubt(DoubtCause.MISCOUNTED, 1200, 1210),
        ),
        ("HTTP 500: no: not that", Doubt(DoubtCause.FAILED, failure=Failure("HTTP 500", detail="no: not that"))),
    ],
)
def test_a_doubt_keeps_its_numbers_and_the_servers_words(text, doubt):
    count = {"tokens": 9, "low": 1, "high": 20, "method": "--tokenizer", "doubt": text}
    assert migrated("prompt_counted", run=1, count=count).count.doubt == doubt


def test_a_set_up_gets_its_numbers_back():
    traits = {"weights": "1,270 MB, id 012345", "parameters": "134,515,008", "weights' digest": "012345678901"}
    assert migrated("setup_seen", side="a", traits=traits | {"GPU layers": "-1", "KV cache": "default"}).setup == {
        "weights": Weights(1270, "012345"),
        "parameters": 134_515_008,
        "weights_digest": "012345678901",
        "gpu_layers": -1,
        "kv_cache": None,
    }


def test_a_setting_named_like_a_migrated_field_is_left_alone():
    settings = {side: {"max_tokens": 9, "missing": "no GPU", "failure": {"message": "a: b"}} for side in "ab"}
    plan = {"date": "", "mode": "parallel", "rounds": 1, "warmup": 0, "cache": "bust", "tolerance": 0}
    assert migrated("duel_started", settings=settings, **plan).settings == settings


@pytest.mark.parametrize(
    ("format", "missing"), [(1, "macmon is silent"), (2, {"cause": "needs_macmon"}), (3, {"cause": "macmon_silent"})]
)
def test_a_macs_recording_with_a_retired_cause_still_opens(tmp_path, format, missing):
    gpu = {"index": 0, "name": "Apple GPU", "missing": missing}
    lines = [
        {"llmduel": "0.1.0", "format": format},
        {"event": "sensors", "t": 1, "cpu": {}, "memory": {}, "gpus": [gpu]},
    ]
    path = tmp_path / "old.jsonl"
    path.write_bytes(b"".join(msgspec.json.encode(line) + b"\n" for line in lines))
    (reading,) = read_recording(path)
    assert reading.gpus[0].missing == Missing(MissingCause.NOT_REPORTED)
