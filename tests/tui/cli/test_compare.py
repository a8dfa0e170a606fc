import json
import math
import random
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from rich.console import Console

from backends.analysis.speed.judging import Undecided
from backends.analysis.speed.stats import difference_interval
from backends.analysis.speed.unfair import Unfair
from backends.commands.compare import matched_sides, matches
from backends.history import library
from backends.model.errors import UsageError
from tests.support.driving import PROJECT, llmduel
from tests.support.folded import loaded
from tests.support.in_process import llmduel_here
from tests.support.made_up import MadeUp, exact
from tests.tui.cli.test_damaged_files import command
from tui.commands.compare.report import change_json, change_table

RELEASED = PROJECT / "tests/backends/recordings/format-1"


def recording(a_tps, b_tps, rounds=8, labels=None, version="0.20.7", **keys):
    duel = MadeUp(version=version)
    duel.started = replace(duel.started, labels=labels or {})
    for number in range(1, rounds + 1):
        wobble = 1 + 0.004 * (number % 3)
        duel.round_at(number, a_tps * wobble, b_tps * wobble, **keys)
    return duel


def decode(old, new, tolerance=0.03):
    return [match.verdicts["decode_tps"] for match in matches(old, new, tolerance)]


def test_each_side_is_judged_against_its_old_self():
    old, new = recording(40, 50), recording(40, 40, rounds=12)
    same, slower = decode(old, new)
    assert (same.outcome, slower.outcome) == ("same", "a")
    assert slower.low < 0.8 < slower.high
    assert decode(old, new, tolerance=0.3)[1].outcome == "same"


def test_sides_follow_their_labels_when_the_order_changed():
    old = recording(40, 50, labels={"a": "stock", "b": "tuned"})
    new = recording(50, 40, labels={"a": "tuned", "b": "stock"})
    assert matched_sides(old, new) == {"a": "b", "b": "a"}
    assert {judged.outcome for judged in decode(old, new)} == {"same"}
    assert matched_sides(old, recording(50, 40, labels={"a": "tuned", "b": "other"})) == {"b": "a"}


@pytest.mark.parametrize(
    ("keys", "metric", "cause"),
    [
        ({"rounds": 3}, "decode_tps", Undecided.TOO_FEW_ROUNDS),
        ({"prompt": "Another"}, "decode_tps", Unfair.OTHER_PROMPTS),
        ({"count": exact(900), "prompt_tokens": 512, "context": 512}, "decode_tps", Unfair.TRUNCATED),
        ({"prompt_tokens": 100, "cached_tokens": 99}, "ttft_ms", Unfair.CACHE_HIT),
        ({"output_tokens": None, "text": "y"}, "decode_tps", Unfair.NO_TOKEN_COUNT),
    ],
)
def test_a_spoilt_recording_gives_no_winner(keys, metric, cause):
    clean, spoilt = recording(40, 40), recording(80, 80, **keys)
    for pair in ((clean, spoilt), (spoilt, clean)):
        judged = matches(*pair, 0.03)[0].verdicts[metric]
        assert (judged.outcome, judged.cause) == ("undecided", cause)


def test_another_mix_of_prompts_is_not_another_speed():
    old, new = MadeUp(), MadeUp()
    for duel, prompts in ((old, "xy" * 5), (new, "xy" * 5 + "x" * 20)):
        for number, prompt in enumerate(prompts, 1):
            duel.round_at(number, *[{"x": 80, "y": 40}[prompt]] * 2, prompt=prompt)
    assert decode(old, new)[0].ratio == pytest.approx(1)


@pytest.mark.parametrize(("sizes", "spreads"), [((4, 30), (1, 0.1)), ((5, 5), (1, 1)), ((30, 6), (1, 3))])
def test_the_unpaired_interval_covers_the_true_gap(sizes, spreads):
    chance = random.Random(1)
    samples = (
        ([chance.gauss(0, sd) for _ in range(n)] for n, sd in zip(sizes, spreads, strict=True)) for _ in range(1000)
    )
    intervals = [difference_interval(*pair) for pair in samples]
    assert sum(not low <= 0 <= high for low, high in intervals) <= 50
    assert all(math.isfinite(high - low) for low, high in intervals)


def test_differences_are_listed():
    old, new = recording(40, 40), recording(40, 40, version="0.21.0", prompt="Another")
    old.machine, new.machine = {"cpu": "one", "os": "Linux"}, {"cpu": "other", "os": "Linux", "gpu": "new"}
    report = json.loads(change_json({"old": ("x", old), "new": ("y", new)}, matches(old, new, 0.03)))
    assert [(each["kind"], each["side"], each["name"]) for each in report["differences"]] == [
        ("machine", None, "cpu"),
        ("prompt", None, "text"),
        ("settings", "a", "version"),
        ("settings", "b", "version"),
    ]


def test_a_flag_or_a_request_setting_that_only_one_recording_was_given_is_a_difference():
    old, new = recording(40, 40), recording(40, 40)
    for duel, typed in ((old, {}), (new, {"args": "--mlock"})):
        duel.backends["b"] = replace(duel.backends["b"], origin={"program": "llama-server", **typed})
    old.started = replace(old.started, settings={"a": {}, "b": {"mirostat": 2}})
    new.started = replace(new.started, settings={"a": {}, "b": {}})
    assert {(each.name, each.old, each.new) for each in matches(old, new, 0.03)[1].settings} == {
        ("args", "none", "--mlock"),
        ("mirostat", "2", "default"),
    }


def test_a_sweep_is_not_compared_with_a_single_duel():
    with pytest.raises(UsageError, match="old recording is a sweep over"):
        matches(loaded(RELEASED / "sweep.jsonl"), recording(40, 40), 0.03)


def test_released_sweeps_are_compared_point_by_point():
    shutil.copy(old := RELEASED / "sweep.jsonl", "today.jsonl")
    done = llmduel("compare", old, "today.jsonl", "--json", "-", "--tolerance", "5%")
    found = json.loads(done.stdout)["matches"]
    points = [part.step.value for part in loaded(old).parts]
    assert [(each["point"], each["new"]["side"]) for each in found] == [(at, side) for at in points for side in "ab"]
    assert done.returncode == 0 and "leaves out drift" in " ".join(done.stderr.split())
    assert "would overwrite" in llmduel("compare", old, "today.jsonl", "--json", "today.jsonl").stderr


def test_two_fresh_recordings_are_compared_and_what_is_not_two_recordings_is_refused(serve):
    server = serve()
    for flags in ((), ("--set", "seed=7")):
        llmduel("run", server, "--rounds", 1, "--warmup", 0, *flags)
    new, old = library.recordings()
    assert "No verdict on decode speed" in command("compare", old.stem, new, "--json", "out.json")
    report = json.loads(Path("out.json").read_text())
    assert [(each["name"], each["old"], each["new"]) for each in report["differences"]] == [("seed", "42", "7")]
    Path("junk.jsonl").write_bytes(b"\xff{")
    Path("header.jsonl").write_text(old.read_text().partition("\n")[0] + "\n")
    for other, says in (
        (old.stem, "same recording"),
        ("no", "no recording"),
        ("junk.jsonl", "junk"),
        ("header.jsonl", "no duel"),
    ):
        with pytest.raises(UsageError, match=says):
            command("compare", old, other)


def test_without_names_the_last_two_that_can_be_compared_are_taken(serve):
    server = serve()
    with pytest.raises(UsageError, match="the history has none"):
        command("compare")
    for prompt in ("Same", "Other", "Same", "Same", "Odd one"):
        llmduel_here("run", server, "--rounds", 1, "--warmup", 0, "--prompt", prompt)
    first, other, second, third, _ = (path.stem for path in reversed(library.recordings()))

    def chosen(*names):
        said = command("compare", *names, "--json", "out.json")
        report = json.loads(Path("out.json").read_text())
        assert f"OLD {report['old']['name']}" in said and "can be compared" in said
        return report["old"]["name"], report["new"]["name"]

    assert chosen() == chosen(third) == (second, third)
    assert chosen(first) == (first, third)
    with pytest.raises(UsageError, match="No other recent recording"):
        command("compare", other)
    lines = command("history").splitlines()
    assert lines[0].split() == ["name", "A", "B", "model", "prompt"]
    assert lines[2].split()[-2:] == ["m", "Other"]
    assert all(line == line.rstrip() for line in lines)


def test_the_headline_is_in_per_cent():
    old, new = recording(40, 50), recording(40, 40)
    console = Console(width=200, record=True)
    console.print(change_table({"old": ("x", old), "new": ("y", new)}, matches(old, new, 0.03), ""))
    same, slower, *_ = console.export_text().splitlines()
    assert "NEW decodes as fast as OLD" in same and "NEW decodes 20% slower than OLD" in slower
