"""`format-3/` holds a recording of each command that release 0.1.0 made, beside the JSON report that it gave.

The servers were scripted. Only the names of a folder, a kernel and one other process were changed afterwards.
These tests go through the command line alone, so that they hold whatever the source's shape.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.in_process import llmduel_here

RELEASED = Path(__file__).with_name("format-3")
# For each recording: what `history` calls it, and the result that `replay` tells.
RECORDINGS = {
    "run": ("Describe the harbour", "2.0×"),
    "sweep": ("sweep of prompt_tokens", "TRUNCATED"),
    "sweep-concurrency": ("sweep of concurrency", "109.6"),
    "sweep-one-side": ("sweep of threads,arg:--turbo", "threads=2 arg:--turbo=on"),
    "explain": ("explain", "The cause is threads"),
    "bisect": ("bisect", "v3/llama-server is the first build"),
    "bisect-quality": ("bisect", "first build that gives worse output"),
    "quality": ("quality check", "B (q4) is shifted"),
    "watch": ("watch: Which ships", "1 of 5 requests was truncated"),
    "watch-no-text": ("watch", "1 of 5 requests was truncated"),
}
WORDED = {("findings", "message"), ("findings", "advice")}
# Each prompt now weighs the same in the mean KL divergence, where each position did.
REWEIGHED = {("quality", "b", "kl"), ("quality", "b", "low"), ("quality", "b", "high"), ("bisect", "steps", "kl")}

each_recording = pytest.mark.parametrize("name", RECORDINGS)


def printed(*words):
    done = llmduel_here(*words)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def report(name, format, *flags):
    return printed("report", RELEASED / f"{name}.jsonl", "--format", format, *flags)


def figures(tree, path=()):
    """Each value of a report by its path. A list gives its length too, and a value that may differ only its type."""
    if isinstance(tree, dict):
        found, branches = {path: dict}, tree.items()
    elif isinstance(tree, list):
        found, branches = {path: f"a list of {len(tree)}"}, enumerate(tree)
    else:
        keys = tuple(step for step in path if isinstance(step, str))
        value = round(tree, 12) if isinstance(tree, float) else tree
        return {path: type(tree) if keys in WORDED | REWEIGHED else value}
    for step, branch in branches:
        found |= figures(branch, (*path, step))
    return found


def test_every_recording_in_the_folder_is_tested():
    assert {path.stem for path in RELEASED.iterdir()} == set(RECORDINGS)


@each_recording
def test_the_report_has_every_figure_that_the_release_gave(name):
    then = figures(json.loads((RELEASED / f"{name}.json").read_bytes()))
    today = figures(json.loads(report(name, "json")))
    changed = {
        path: (value, today.get(path, "gone")) for path, value in then.items() if today.get(path, "gone") != value
    }
    assert changed == {}


@each_recording
def test_a_replay_reaches_the_result(name):
    _, result = RECORDINGS[name]
    assert result in " ".join(printed("replay", RELEASED / f"{name}.jsonl").split())


@each_recording
@pytest.mark.parametrize("format", ["md", "html", "csv", "json"])
def test_each_format_is_exported_with_and_without_text(name, format):
    whole, private = report(name, format), report(name, format, "--no-text")
    assert len(whole.splitlines()) > 5 and len(private.splitlines()) > 5
    assert "harbour" not in private
    if format in ("md", "html"):
        _, result = RECORDINGS[name]
        # The page gives a duel's gap in per cent.
        assert result in whole and result in private


@each_recording
def test_history_says_what_was_run(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    folder = Path(os.environ["LLMDUEL_DATA_DIR"], "recordings")
    folder.mkdir(parents=True)
    shutil.copyfile(RELEASED / f"{name}.jsonl", folder / "old.jsonl")
    (row,) = [line for line in printed("history").splitlines() if line.startswith("old ")]
    what, _ = RECORDINGS[name]
    assert what in row
