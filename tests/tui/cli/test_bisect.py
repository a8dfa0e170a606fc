import json
import os
import platform
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from backends.history import library
from backends.system.files import cache_folder
from tests.support.clock import paced
from tests.support.driving import LIMIT_S, LLMDUEL, gone, llmduel, wait_until
from tests.support.flagged import write_program
from tests.support.folded import loaded
from tests.support.in_process import llmduel_here
from tests.support.made_up_quality import DAMAGED, SAME, reply
from tui.reports.export import FORMATS, export

pytestmark = pytest.mark.slow
# A wide tolerance needs few rounds.
QUICK = ("--tolerance", "25%", "--cool-to", "off", "--json", "-")
GIT = ("--git", "repo", "--build", "sh build.sh", "--program", "bin/llama-server", "--model", "m.gguf")
BROKEN = 'echo "main.c:3: error: no semicolon"; exit 2'


def bisect(*arguments, status=0):
    Path("m.gguf").write_bytes(b"GGUF")
    done = llmduel_here("bisect", *arguments, *QUICK)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)["bisect"] if done.stdout else None, " ".join(done.stderr.split())


def git(*words):
    who = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    return subprocess.run(
        ["git", "-C", "repo", *who, *words], check=True, capture_output=True, text=True
    ).stdout.strip()


def repository(*commits):
    """Each commit is `write_program`'s arguments, and perhaps what its build does first. Gives their hashes."""
    Path("repo").mkdir()
    git("init", "--quiet")
    for number, commit in enumerate(commits):
        write_program("repo/src", commit.get("slowness", 1), commit.get("fault", ""))
        counted = f"echo {number} >> {shlex.quote(os.path.abspath('built.txt'))}"
        Path("repo/build.sh").write_text(f"{counted}\n{commit.get('first', '')}\nmkdir bin; cp src/llama-server bin\n")
        git("add", ".")
        git("commit", "--quiet", "-m", f"Change {number} [/b] <i>")
    return git("rev-list", "--reverse", "HEAD").split()


def built():
    return sorted(map(int, Path("built.txt").read_text().split()))


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


def test_a_planted_slow_commit_is_found_past_one_that_does_not_build(scripted_clock, monkeypatch):
    hashes = repository({}, {}, {"first": BROKEN}, {}, {"slowness": 3}, {"slowness": 3})
    Path("repo/build.sh").write_text("not committed")
    before = files_of("repo")
    # As in a git hook.
    monkeypatch.setenv("GIT_DIR", os.path.abspath("repo/.git"))
    found, said = bisect("HEAD~5", "HEAD", *GIT, "--api-key", "a-long-secret-key")

    assert (found["last_good"], found["first_bad"], found["confirmed"]) == (hashes[3], hashes[4], True)
    assert [each["build"] for each in found["skipped"]] == [hashes[2]] and not found["partial"]
    assert "6 builds: the two ends, then up to 3 steps" in said and "error: no semicolon" in said
    assert files_of("repo") == before and built() == [0, 2, 3, 4, 5]
    assert len(list(cache_folder().glob("commits/*/*.log"))) == 5

    duel = loaded(path := library.find_recording(None))
    assert json.loads(export(duel, "json"))["bisect"] == found and b"secret" not in path.read_bytes()
    markdown = export(duel, "md").decode()
    assert f"llmduel bisect {hashes[0]} {hashes[5]} --git repo" in markdown and "### Machine" in markdown
    assert b"<i>" not in export(duel, "html")
    duel.private = True
    assert all(hashes[4][:9].encode() in export(duel, format) for format in FORMATS)


def test_an_interrupted_search_goes_on_and_a_skipped_commit_leaves_a_range():
    waiting = f"test -e {shlex.quote(os.path.abspath('go'))} || sleep 600"
    hashes = repository({}, {}, {"first": waiting}, {"first": BROKEN}, {"fault": "refuses"})
    Path("m.gguf").write_bytes(b"GGUF")
    words = (hashes[0], hashes[-1], *GIT, "--on", "fails")
    with subprocess.Popen([LLMDUEL, "bisect", *words, *QUICK], stdout=subprocess.PIPE, text=True) as first:
        wait_until(lambda: Path("built.txt").exists() and 2 in built())
        family = psutil.Process(first.pid).children(recursive=True)
        first.send_signal(signal.SIGINT)
        stopped = json.loads(first.communicate(timeout=LIMIT_S)[0])["bisect"]
    assert (first.returncode, stopped["outcome"], stopped["first_bad"]) == (130, "stopped", None)
    wait_until(lambda: all(map(gone, family)))

    Path("go").touch()
    found, said = bisect(*words)
    assert "Going on with an unfinished search" in said and "Checking that the ends differ" not in said
    assert (found["outcome"], found["confirmed"], found["suspects"]) == ("range", False, hashes[3:])
    assert found["steps"][0] == stopped["steps"][0] and "The exact build is unknown" in said
    assert llmduel("history").stdout.count(hashes[4][:9]) == 2

    again, said = bisect(*words)
    assert "Checking that the ends differ" in said and again["suspects"] == found["suspects"]
    assert built() == [0, 2, 2, 3, 4]


def test_an_end_that_does_not_build_is_tried_again_once_the_tool_is_there():
    needs_tool = f"test -e {shlex.quote(os.path.abspath('tool'))} || {{ echo 'cmake: not found'; exit 127; }}"
    repository({"first": needs_tool}, {"first": needs_tool})
    found, said = bisect("HEAD~1", "HEAD", *GIT, "--on", "fails", status=3)
    assert (found["outcome"], found["first_bad"]) == ("failed", None) and "cmake: not found" in said
    assert built() == [0]
    Path("tool").touch()
    assert bisect("HEAD~1", "HEAD", *GIT, "--on", "fails")[0]["outcome"] == "no_gap"


def test_a_build_that_does_not_start_is_not_blamed_for_a_failed_request():
    programs = [write_program(name, fault="refuses" * (name == "z")) for name in "wxyz"]
    programs[1].write_text("#!/bin/sh\nexit 1\n")
    found, said = bisect(*programs, "--model", "m.gguf", "--on", "fails", "--args", "--hf-token abc")
    assert (found["first_bad"], found["skipped"][0]["build"]) == (str(programs[3]), str(programs[1]))
    assert "--hf-token abc" not in said


def test_a_model_that_fits_only_once_blames_no_build():
    programs = [write_program(name) for name in "xyz"]
    pid = shlex.quote(os.path.abspath("pid"))
    for program in programs:
        alone = f"kill -0 $(cat {pid}) && exit 1; echo $$ > {pid}"
        program.write_text(program.read_text().replace("\n", f"\n{alone}\n", 1))
    found, said = bisect(*programs, "--model", "m.gguf", "--on", "fails", "--rounds", "1")
    assert found["outcome"] == "unconfirmed" and "give --one-at-a-time" in said


def test_a_failure_that_comes_and_goes_is_not_confirmed_by_trying_again():
    programs = [write_program(name, fault="refuses" * (name == "z")) for name in "xyz"]
    once = f'test "$1" = --help || mkdir {shlex.quote(os.path.abspath("ran"))} || exit 1'
    programs[1].write_text(programs[1].read_text().replace("\n", f"\n{once}\n", 1))
    found, said = bisect(*programs, "--model", "m.gguf", "--on", "fails")
    assert found["outcome"] == "unconfirmed" and "failed too" in said and "goes on from here" not in said


def test_a_shallow_clone_serves_once_it_is_deepened():
    hashes = repository({}, {}, {}, {})
    git("tag", "old", hashes[0])
    git("clone", "--depth", "1", Path("repo").absolute().as_uri(), "shallow")
    git("-C", "shallow", "fetch", "--depth", "1", "origin", "tag", "old")
    words = ("old", "HEAD", *GIT, "--git", "repo/shallow", "--on", "fails")
    assert "git fetch --unshallow" in bisect(*words, status=2)[1]
    git("-C", "shallow", "fetch", "--unshallow")
    assert bisect(*words)[0]["builds"] == 4


def test_a_password_in_the_url_reaches_no_message():
    repository({})
    url = f"file://me:hunter2@{os.path.abspath('repo')}"
    said = bisect("HEAD", "v2", *GIT, "--git", url, status=2)[1]
    assert "v2 is no commit" in said and "hunter2" not in said


def test_a_url_and_a_search_back_in_time():
    hashes = repository({"fault": "refuses"}, {}, {})
    found, said = bisect("HEAD", hashes[0], *GIT, "--git", Path("repo").absolute().as_uri(), "--on", "fails")
    assert (found["last_good"], found["first_bad"]) == (hashes[1], hashes[0]) and "Downloading" in said


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="the archives are for Linux x64")
def test_the_makers_releases_are_searched_and_a_failed_download_is_tried_again(github):
    for number in range(1, 5):
        program = write_program("made", fault="refuses" * (number > 2)).read_bytes()
        github.publish("llama.cpp", f"b{number}", {f"llama-b{number}-bin-ubuntu-x64.tar.gz": {"llama-server": program}})
    withheld = github.files.pop(name := "b2/llama-b2-bin-ubuntu-x64.tar.gz")
    words = ("llama.cpp@1+cpu", "llama.cpp@latest", "--model", "m.gguf", "--on", "fails")
    found, said = bisect(*words)
    assert found["suspects"] == ["llama.cpp@2+cpu", "llama.cpp@3+cpu"] and "Each step may download" in said
    assert "llmduel bisect llama.cpp@1+cpu llama.cpp@4+cpu" in said

    github.files[name] = withheld
    found, said = bisect(*words)
    assert (found["first_bad"], found["confirmed"], found["skipped"]) == ("llama.cpp@3+cpu", True, [])
    assert "Going on" in said


def test_ends_that_do_not_differ_name_no_culprit(scripted_clock, serve):
    found, said = bisect(*(serve(**paced()) for _ in range(3)))
    assert (found["outcome"], found["last_good"], found["first_bad"], len(found["steps"])) == ("no_gap", None, None, 1)
    assert "No build is to blame" in said


@pytest.mark.parametrize(("test", "count", "slow_from"), [("ttft", 10, 7), ("prefill", 3, 1)])
def test_running_servers_are_candidates_however_many(scripted_clock, serve, test, count, slow_from):
    servers = [serve(**paced(first_after_s=0.06 if place >= slow_from else 0.02)) for place in range(count)]
    found, _ = bisect(*servers, "--on", test)
    assert (found["first_bad"], found["confirmed"]) == (servers[slow_from].url, True)


@pytest.mark.parametrize(("slow_from", "status"), [(2, 1), (3, 0)])
def test_a_culprit_fails_the_gate_whichever_speed_is_searched(scripted_clock, serve, slow_from, status):
    servers = [serve(**paced(first_after_s=0.06 if place >= slow_from else 0.02)) for place in range(3)]
    _, said = bisect(*servers, "--on", "ttft", "--fail-on", "slower", status=status)
    assert (f"Failed on slower: {servers[2].url} has" in said) == bool(status)


def test_memory():
    programs = [write_program(name, 4, fault) for name, fault in (("x", ""), ("y", "large"), ("z", "large"))]
    found, said = bisect(*programs, "--model", "m.gguf", "--on", "memory")
    assert found["first_bad"] == str(programs[1]) and "uses more memory" in said


def test_quality_skips_a_build_with_no_logprobs(serve):
    def model(noise):
        return serve("llama.cpp", gap_s=0, predict=lambda text: reply(text[-150:], noise, tokens=10))

    servers = [model(0), model(SAME), serve("llama.cpp"), model(SAME), model(DAMAGED)]
    found, said = bisect(*servers, "--on", "quality")
    assert (found["first_bad"], found["steps"][-1]["grade"]) == (servers[4].url, "damaged")
    assert "logprobs" in found["skipped"][0]["reason"] and "gives worse output" in said
    assert json.loads(llmduel("report", "--format", "json").stdout)["bisect"] == found


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("ollama",), "takes two builds or more"),
        (("v1", "v2"), "knows of no builds between v1 and v2"),
        (("v1", "v2", "--git", "repo"), "--git needs --build and --program"),
        (("HEAD", "v2", *GIT), "v2 is no commit of repo"),
        (("HEAD", "HEAD", *GIT), "the same commit"),
        (("HEAD", "other", *GIT), "Neither of HEAD and other descends"),
        (("HEAD", "other", *GIT, "--git", "nowhere"), "nowhere is not a git repository"),
        (("HEAD", "other", *GIT, "--program", "../llama-server"), "outside the commit's own folder"),
        (("HEAD", "other", *GIT, "--args", "b:-t 1"), "every build gets it"),
        (("HEAD", "other", *GIT, "--rounds", "2"), "at least 4 rounds"),
        (("HEAD", "other", *GIT, "--on", "quality", "--rounds", "9"), "does not use --rounds"),
    ],
)
def test_wrong_usage_is_refused_before_anything_is_built(words, message):
    repository({})
    git("branch", "other", git("commit-tree", "-m", "Unrelated", "HEAD^{tree}"))
    assert message in bisect(*words, status=2)[1] and not Path("built.txt").exists()
