"""`llmduel quality`, typed as a user would, on scripted servers."""

import csv
import io
import json
import re

from tests.support.driving import llmduel
from tests.support.in_process import llmduel_here
from tests.support.made_up_quality import DAMAGED, SHIFTED, reply


def model(serve, noise=0, **keys):
    usual = {"predict": lambda text: reply(text[-150:], noise, tokens=10), "first_after_s": 0, "gap_s": 0.001}
    return serve(context_length=8192, **usual | keys)


def test_different_weights_get_a_timed_duel_first_and_damage_fails_the_gate(serve):
    servers = {
        name: model(serve, noise, models=(name,)) for name, noise in (("q8", 0), ("q4", SHIFTED), ("q2", DAMAGED))
    }
    sides = (f"{server.url}#{name}" for name, server in servers.items())
    done = llmduel("quality", *sides, "--prompts", 9, "--json", "-", "--fail-on", "quality_damaged")
    found = json.loads(done.stdout)["quality"]
    assert (done.returncode, [each["outcome"] for each in found.values()]) == (1, ["shifted", "damaged"])
    assert found["b"]["timed"]["b"]["verdict"] and "Speed, memory and quality" in done.stderr
    assert [bool(run.body.get("logprobs")) for run in servers["q4"].runs] == [False] * 6 + [True] * 9
    rows = csv.DictReader(io.StringIO(llmduel("report", "--format", "csv").stdout))
    assert {row["purpose"] for row in rows} == {"quality", "repeat"}


def test_without_logprobs_a_side_whose_replies_are_clearly_worse_still_fails_the_gate(serve, tmp_path):
    lines = (json.dumps({"prompt": f"Count to {n}", "expect": "two"}) for n in range(3))
    (tmp_path / "mine.jsonl").write_text("\n".join(lines))
    sides = serve(), serve(), serve(chunks=("Uno", "<|im_end|>", "dos"))
    done = llmduel("quality", *sides, "--workload", "mine.jsonl", "--fail-on", "quality_damaged")
    said = " ".join(done.stdout.split())
    assert done.returncode == 1 and re.match(
        r"The replies of C \(\S+\) are clearly WORSE than A's.* are not graded", said
    )
    assert "3 of 3 none" in said and "3 with a special token prompt 1: Uno<|im_end|>dos" in said
    assert "3 with a special token" in (private := llmduel("report", "--no-text").stdout) and "Uno" not in private


def test_nothing_is_sent_to_the_others_when_a_never_answers(serve, dead_url):
    b = model(serve)
    done = llmduel("quality", dead_url, b)
    assert done.returncode == 3 and "B (Ollama) has no grade: A failed." in done.stdout and not b.runs


def test_one_side_is_too_few(dead_url):
    done = llmduel_here("quality", dead_url)
    assert done.returncode == 2 and "two sides or more" in done.stderr
