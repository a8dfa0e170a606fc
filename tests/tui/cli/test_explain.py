import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from backends.commands.explain.explanation import Effect, ExplainPart, explanation
from backends.history import library
from backends.model import events
from backends.model.setup import SetupKey
from tests.support.clock import paced
from tests.support.flagged import write_program
from tests.support.folded import Folded
from tests.support.in_process import llmduel_here
from tests.support.made_up import MadeUp
from tui.reports.content import report_of
from tui.reports.export import FORMATS, export

# A wide tolerance needs few rounds.
QUICK = ("--tolerance", "25%", "--cool-to", "off", "--json", "-")


def explain(*arguments):
    Path("m.gguf").write_bytes(b"GGUF")
    done = llmduel_here("explain", *arguments, *QUICK)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), " ".join(done.stderr.split())


def outcomes(report):
    return {step["setting"]: step["outcome"] for step in report["explanation"]["steps"]}


@pytest.mark.slow
def test_the_gap_is_put_down_to_the_flag_that_causes_it(scripted_clock):
    program = write_program("build")
    report, said = explain(program, program, "--model", "m.gguf", "--args", "a:-t 4", "--args", "b:-t 1 --harmless")
    assert outcomes(report) == {"threads": "faster", "arg:--harmless": "none"}
    threads, harmless = report["explanation"]["steps"]
    assert (threads["from"], threads["to"], harmless["share"]) == (1, 4, None)
    assert "% slower than A (" in said and "The cause is threads." in said
    assert said.index("Measuring the gap") < said.index("Step 1 of 2") < said.index("Step 2 of 2")
    assert "round 1" not in said
    assert report["verdicts"]["decode_tps"]["outcome"] == "a"
    assert report["explanation"]["remaining"]["belongs_to"] is None

    events_, duel = library.load(library.find_recording(None))
    assert json.loads(export(duel, "json"))["explanation"] == report["explanation"]
    duel.private = True
    assert all(b"threads" in export(duel, format) for format in FORMATS)

    stopped = Folded()
    for event in events_:
        if isinstance(event, events.DuelStarted) and event.step.key == "arg:--harmless":
            break
        stopped.apply(event)
    stopped.apply(events.DuelEnded(0, cancelled=True))
    found = explanation(stopped)
    assert [step.effect for step in found.steps] == [Effect.FASTER, Effect.NOT_MEASURED] and not found.remaining


@pytest.mark.slow
def test_a_step_that_fails_to_start_is_a_row_and_the_build_is_not_blamed_alone(scripted_clock):
    sides = write_program("fast"), write_program("slow", slowness=2)
    report, said = explain(*sides, "--model", "m.gguf", "--args", "a:--turbo")
    assert outcomes(report) == {"arg:--turbo": "failed"}
    assert "The gap belongs to the build, or to what still differs (arg:--turbo)." in said
    assert "this build has no --turbo" in said and "The cause" not in said


@pytest.mark.slow
def test_a_is_moved_when_b_is_already_running_one_at_a_time(scripted_clock, serve):
    running = serve("ollama", chunks=("word ",) * 4, **paced(gap_s=0.08))
    flags = ("--set", "a:top_k=5", "--one-at-a-time", "--rounds", 4)
    report, said = explain(write_program("build"), f"{running.url}#m", "--model", "m.gguf", *flags)
    assert report["explanation"]["moved"] == "a" and "it gave side A the settings of B" in said
    step = next(step for step in report["explanation"]["steps"] if step["setting"] == "top_k")
    assert (step["from"], step["to"], step["share"]) == (5, 40, None) and step["ratio"]
    assert report["explanation"]["remaining"]["ratio"] < 1


@pytest.mark.slow
def test_the_model_a_variable_and_the_route_are_steps(scripted_clock):
    for name in ("m-Q8_0.gguf", "m-F16.gguf"):
        Path(name).write_bytes(b"GGUF" + name.encode())
    program = write_program("build")
    own = ("--env", "b:DRAG=1", "--api", "b:anthropic")
    report, _ = explain(f"{program}#m-Q8_0.gguf", f"{program}#m-F16.gguf", "--args", "-t 4", *own)
    assert outcomes(report) == {"model": "faster", "env:DRAG": "faster", "api": "none"}
    assert report["explanation"]["remaining"]["belongs_to"] is None


@pytest.mark.slow
def test_a_step_that_the_side_refuses_is_a_row(scripted_clock, serve):
    running = serve("ollama", chunks=("word ",) * 4, **paced(gap_s=0.08))
    flags = ("--model", "m.gguf", "--set", "a:num_keep=5", "--set", "b:num_keep=3")
    report, said = explain(f"{running.url}#m", write_program("build"), *flags)
    assert outcomes(report)["num_keep"] == "failed" and "num_keep on this route" in said


def made_up(*parts, moved="b", unused=()):
    """Each part is a key, two speeds and two counts of threads."""
    duel = MadeUp(engine="llama.cpp")
    started, backends = duel.started, duel.backends
    for index, (key, speeds, threads) in enumerate(parts):
        point = ExplainPart(key, moved=moved) if key in ("gap", "remaining") else ExplainPart("step", key)
        duel.apply(replace(started, step=point))
        duel.prompt_ids.clear()
        for side, count in zip("ab", threads, strict=True):
            duel.apply(events.BackendSeen(0, side, backends[side]))
            lacks = unused if side == "b" else ()
            duel.apply(events.SetupSeen(0, side, {SetupKey.THREADS: count}, unused_cpu_features=lacks))
        for number in range(1, 9):
            duel.round_at(number, speeds[0], speeds[1] * (1 + 0.002 * (number % 3 - 1)))
        duel.apply(events.DuelEnded(0, more=index + 1 < len(parts)))
    return duel


def test_shares_are_of_the_logarithm_and_a_generic_build_is_named():
    parts = ("gap", (80, 10), (4, 1)), ("threads", (10, 20), (1, 4)), ("remaining", (80, 20), (4, 4))
    duel = made_up(*parts, unused=("AVX2",))
    found = json.loads(export(duel, "json"))["explanation"]
    step, remaining = found["steps"][0], found["remaining"]
    assert (step["share"], remaining["share"]) == pytest.approx((1 / 3, 2 / 3), abs=0.01)
    assert step["share_low"] < step["share"] < step["share_high"]
    assert remaining["cause"] == "generic_build"
    assert "The causes are B's generic build and threads." in report_of(duel).headline


def test_a_setting_that_did_not_take_effect_is_not_blamed():
    duel = made_up(("gap", (80, 10), (4, 1)), ("threads", (10, 20), (1, 1)))
    assert (
        json.loads(export(duel, "json"))["explanation"]["steps"][0]["outcome"] == "not_applied"
        and "because" not in report_of(duel).headline
    )


def test_with_no_gap_there_is_nothing_to_explain():
    duel = made_up(("gap", (40, 40), (4, 1)))
    assert (
        report_of(duel).headline.startswith("There is no gap")
        and json.loads(export(duel, "json"))["explanation"]["remaining"] is None
    )


def test_servers_that_it_cannot_start_get_a_list_and_a_command():
    duel = made_up(("gap", (80, 10), (4, 1)), moved=None)
    assert [row.cells for row in report_of(duel).figures.rows] == [("threads", "4", "1")]
    assert "`llmduel explain http://a PATH/TO/llama-server" in report_of(duel).summary[0]


def test_a_flags_text_is_left_out_of_a_private_report():
    duel = made_up(("gap", (80, 10), (1, 1)))
    for side, extras in (("a", {"arg:--grammar": "my secret"}), ("b", {})):
        duel.apply(events.SetupSeen(0, side, {}, extras=extras))
    assert b"my secret" in export(duel, "json")
    duel.private = True
    assert not any(b"my secret" in export(duel, format) for format in FORMATS)


@pytest.mark.parametrize(("engine", "steps"), [("ollama", ["arg:--slow"]), ("llama.cpp", [])])
def test_a_flag_is_a_step_against_a_running_server_of_another_engine(engine, steps):
    duel = made_up(("gap", (80, 10), (1, 1)))
    duel.backends["a"] = replace(duel.backends["a"], engine=engine)
    duel.apply(events.SetupSeen(0, "b", {}, extras={"arg:--slow": True, "env:X": "1"}))
    assert [step.change.setting for step in explanation(duel).steps] == steps
