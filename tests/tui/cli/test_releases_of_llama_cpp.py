"""A llama-server that llmduel starts, in the oldest release that was run and in the newest that was read."""

import json
from pathlib import Path

import pytest

from backends.engines.help_text import read_help
from backends.launch import build_help, confinement
from backends.launch.launcher import Launcher
from backends.launch.spec import LaunchSpec
from backends.model.errors import UsageError
from tests.support.driving import llmduel, run_json
from tests.support.flagged import CURRENT, HELP, OLD, RELEASES, calls, write_program
from tests.support.in_process import llmduel_here

pytestmark = pytest.mark.slow
QUICK = ("--model", "m.gguf", "--cool-to", "off")
NO_MMAP = {OLD: "--no-mmap", CURRENT: "--load-mode none"}


@pytest.fixture(autouse=True)
def model(private_folders):
    Path("m.gguf").write_bytes(b"GGUF")


def settings(report, side, *names):
    return [tuple(report["effective"][side].get(name, {}).values()) for name in names]


def starts(program):
    return [" ".join(call["words"]) for call in calls(program) if "--help" not in call["words"]]


@pytest.mark.parametrize(("first", "second"), [(CURRENT, CURRENT), (OLD, CURRENT), (CURRENT, OLD)])
def test_like_spells_each_setting_for_the_build_that_takes_it(first, second):
    a, b = write_program("a", release=first), write_program("b", release=second)
    report = run_json(a, b, "--args", f"a:{NO_MMAP[first]}", "--like", "b:a", *QUICK)
    assert settings(report, "a", "mmap", "flash_attention", "batch") == [
        (False, "flag"),
        (False, "log"),
        (2048, "help"),
    ]
    assert settings(report, "b", "mmap", "flash_attention") == [(False, "flag"), (False, "flag")]
    assert NO_MMAP[second] in starts(b)[0]
    assert [len(calls(each)) for each in (a, b)] == [2, 2]
    assert "settings_differ" not in {finding["code"] for finding in report["findings"]}


def test_a_load_mode_that_says_more_than_mmap_is_a_difference_and_is_carried_over():
    program = write_program("a", release=CURRENT)
    report = run_json(program, program, program, "--args", "a:-lm dio", "--args", "b:-lm none", "--like", "c:a", *QUICK)
    assert [each["load mode"] for each in report["setups"].values()] == ["dio", "none", "dio"]
    assert any("load mode (A and C: dio; B: none)" in finding["message"] for finding in report["findings"])


@pytest.mark.parametrize(
    ("release", "flags", "said"),
    [
        (CURRENT, "--no-mmap", "has no --no-mmap. Give --load-mode none in its place."),
        (CURRENT, "--mlock", "has no --mlock. Give --load-mode mmap+mlock in its place."),
        (OLD, "-lm none", "has no -lm. Give --no-mmap in its place."),
        (CURRENT, "--connect", "--connect would open"),
    ],
)
def test_a_flag_that_cannot_work_is_named_before_anything_starts(release, flags, said):
    a, b = write_program("a"), write_program("b", release=release)
    done = llmduel_here("run", a, b, "--args", f"b:{flags}", *QUICK)
    assert (done.returncode, said in done.stderr, starts(a), starts(b)) == (2, True, [], [])


@pytest.mark.parametrize("release", RELEASES)
def test_a_sweep_over_mmap_takes_effect(release):
    program = write_program("a", release=release, name="llama" if release == CURRENT else "llama-server")
    done = llmduel("sweep", program, "--over", "mmap=off", "--rounds", 1, *QUICK, "--json", "-")
    sweep = json.loads(done.stdout)["sweep"]
    assert [(each["fault"], each["unconfirmed"]) for each in sweep["combinations"]] == [(None, [])]
    assert NO_MMAP[release] in sweep["best"]["command"]
    assert ("llama serve -m" in sweep["best"]["command"]) == (release == CURRENT)


def test_the_users_config_and_an_inherited_tunnel_do_not_reach_a_started_server(monkeypatch, tmp_path):
    (folder := tmp_path / "settings" / "llama.cpp").mkdir(parents=True)
    (folder / "config.ini").write_text("[*]\nthreads = 5\napi-key = sesame\n[one-model]\ntemp = 1\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder.parent))
    monkeypatch.setenv("LLAMA_ARG_CONNECT", "1")
    program = write_program("a", release=CURRENT)
    report = run_json(program, program, "--env", f"b:XDG_CONFIG_HOME={folder.parent}", *QUICK)
    assert [settings(report, side, "threads") for side in "ab"] == [[(1, "log")], [(5, "log")]]
    assert [settings(report, side, "batch") for side in "ab"] == [[(2048, "help")], [()]]
    assert ["config.ini, which sets: threads, api-key." in notice for notice in report["notices"]] == [True]
    assert not any("LLAMA_ARG_CONNECT" in call["variables"] for call in calls(program)[1:])


@pytest.mark.parametrize(("release", "refused"), [(CURRENT, True), (OLD, False)])
def test_a_tunnel_in_the_machines_config_stops_a_build_that_would_open_it(monkeypatch, tmp_path, release, refused):
    monkeypatch.setattr(confinement, "SHARED_CONFIG", tmp_path / "config.ini")
    (tmp_path / "config.ini").write_bytes(b"\xef\xbb\xbf; mine\r\nthreads = 2\r\n  connect = true\r\n")
    launcher = Launcher(LaunchSpec(program=write_program("a", release=release), model_text="m.gguf"))
    try:
        launcher.start(30)
    except UsageError as error:
        assert "sets connect" in error.message
    finally:
        launcher.stop()
    assert len(starts(launcher.spec.program)) == (not refused)
    assert "take threads, connect from" in next(confinement.config_notices(launcher.spec)).message


@pytest.mark.parametrize(
    ("release", "variable", "said"),
    [
        (CURRENT, "LLAMA_ARG_NO_MMAP=1", "does not read LLAMA_ARG_NO_MMAP. Give --load-mode none in its place."),
        (CURRENT, "LLAMA_ARG_MLOCK=0", "does not read LLAMA_ARG_MLOCK. Leave it out"),
        (OLD, "LLAMA_ARG_LOAD_MODE=none", "does not read LLAMA_ARG_LOAD_MODE. Give --no-mmap in its place."),
    ],
)
def test_a_variable_that_the_build_would_pass_over_is_named(release, variable, said):
    program = write_program("a", release=release)
    done = llmduel_here("run", program, "--env", variable, *QUICK)
    assert (done.returncode, said in done.stderr, starts(program)) == (2, True, [])


def test_a_compiled_build_is_held_to_every_flag_and_a_script_is_not(monkeypatch):
    help = read_help(HELP[CURRENT] + "-r,    --reverse-prompt PROMPT          stop there\n")
    monkeypatch.setattr(build_help, "help_of", lambda _: help)
    Path("compiled").write_bytes(b"\x7fELF")
    build_help.refuse_lacking(LaunchSpec(program=write_program("a"), arguments=["--turbo"]))
    with pytest.raises(UsageError, match="has no --turbo"):
        build_help.refuse_lacking(LaunchSpec(program=Path("compiled"), arguments=["-r", "--end", "--turbo"]))


def test_like_carries_a_load_mode_from_a_variable_and_leaves_a_sides_own():
    program = write_program("a", release=CURRENT)
    given = ("--env", "a:LLAMA_ARG_LOAD_MODE=dio", "--args", "c:-lm none", "--like", "b:a", "--like", "c:a")
    report = run_json(program, program, program, *given, *QUICK)
    assert [each["load mode"] for each in report["setups"].values()] == ["dio", "dio", "none"]
    assert "LLAMA_ARG_LOAD_MODE=dio (C has its own)" in " ".join(report["notices"])


@pytest.mark.parametrize("section", ["[*]  ; for all, unlike [one-model]", "[ default]", ""])
def test_a_tunnel_in_a_config_that_a_side_is_told_to_read_stops_it(tmp_path, section):
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp" / "config.ini").write_text(f"{section}\nconnect = true\n")
    program = write_program("a", release=CURRENT)
    done = llmduel_here("run", program, "--env", f"XDG_CONFIG_HOME={tmp_path}", *QUICK)
    assert (done.returncode, "sets connect" in done.stderr, starts(program)) == (2, True, [])


def test_a_llama_server_behind_a_wrapper_is_confined_too(monkeypatch, tmp_path):
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp" / "config.ini").write_text("threads = 5\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("LLAMA_ARG_CONNECT", "1")
    program = write_program("a", release=CURRENT)
    command = ["env", str(program), "-m", "m.gguf", "--port", "{port}"]
    launcher = Launcher(LaunchSpec(command=command))
    try:
        launcher.start(30)
    finally:
        launcher.stop()
    assert ("n_threads = 1 " in launcher.log(), "LLAMA_ARG_CONNECT" in calls(program)[0]["variables"]) == (True, False)
    with pytest.raises(UsageError, match="--connect would open"):
        confinement.refuse_moving(LaunchSpec(command=command, arguments=["--connect"]))


def test_a_broken_config_of_the_users_does_not_hide_a_builds_flags(monkeypatch, tmp_path):
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp" / "config.ini").write_text("threads = many\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert "--load-mode" in build_help.help_of(LaunchSpec(program=write_program("a", release=CURRENT)))
