"""`llmduel explain A` on stand-ins for a GPU, and on servers that fail or cannot be judged."""

import json
import shlex

import pytest
from msgspec.structs import replace

from backends.commands.diagnose import suspects
from backends.commands.diagnose.diagnosis import DiagnosisPart
from backends.model import events
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.model.setup import SetupKey
from backends.sensors.sampler import Sampler
from tests.support.clock import paced
from tests.support.in_process import llmduel_here
from tests.support.made_up import MadeUp
from tests.support.offloading import divided_ollama
from tests.support.shapes import decoded, gpu, held, llama_8b
from tests.support.starting import write_program
from tui.commands.diagnose import VIEW

GIB = 2**30


@pytest.fixture(autouse=True)
def quiet_machine(monkeypatch):
    """Leaves out the suspects that the machine which runs the tests can raise."""
    for code in ("busy_machine", "memory_pressure", "swapping", "low_power", "thermal_throttle"):
        monkeypatch.delitem(suspects._FROM_FINDINGS, code)
    monkeypatch.setattr(suspects, "_busy_in_short_runs", lambda duel: False)


def explain(*words, status=0):
    done = llmduel_here("explain", *words, "--json", "-")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)["explanation"], " ".join(done.stderr.split())


def with_a_gpu(monkeypatch, used_gib, **memory):
    real = Sampler.read

    def read(sampler, busy):
        reading = real(sampler, busy)
        card = GpuReading(0, "RTX 3090", used_bytes=used_gib * GIB, total_bytes=24 * GIB)
        return replace(reading, gpus=(card,), memory=dict.fromkeys(reading.memory, MemoryReading(GIB, **memory)))

    monkeypatch.setattr(Sampler, "read", read)


def test_a_running_ollama_is_tried_with_a_smaller_context_in_requests(serve, scripted_clock):
    server = divided_ollama(serve)
    found, said = explain(server, "--verbose")
    assert "slowed by 25% of the model on the CPU (its context length is 32,768): with num_ctx=8192 it decodes" in said
    assert said.index("reloads its model") < said.rindex("warm-up") and not server.unloads
    assert found["command"] == '"options": {"num_ctx": 8192}'
    for kind in ("md", "html", "json", "csv"):
        assert "8192" in llmduel_here("report", "--format", kind, "--no-text").stdout


def test_an_offload_that_no_change_cures_is_not_called_sound(serve, scripted_clock):
    _, said = explain(divided_ollama(serve, gain=0.25))
    assert "Part of the model is on the CPU, and no change that was tried made it faster." in said


def test_a_spill_is_named(serve, monkeypatch):
    with_a_gpu(monkeypatch, 24, vram_bytes=23 * GIB, gpus=(0,), shared_gpu_bytes=6 * GIB)
    _, said = explain(serve(on_gpu=1))
    assert "The likeliest cause, not proved: a spill from VRAM into shared memory." in said


def test_a_gpu_is_still_known_once_the_trials_servers_are_gone(serve, scripted_clock, monkeypatch):
    with_a_gpu(monkeypatch, 1)
    found, _ = explain(divided_ollama(serve, on_gpu=0), "--set", "num_gpu=0")
    assert [each["code"] for each in found["suspects"]] == ["cpu_offload"] and len(found["steps"]) == 1


@pytest.mark.slow
def test_two_changes_that_win_are_measured_together_and_the_quality_line_is_sound(scripted_clock, monkeypatch):
    program = write_program("build")
    monkeypatch.setenv("HOME", str(program.parents[1]))
    found, said = explain(program, "--model", "m.gguf", "--args", "-ub 2 -fa off")
    assert [step["outcome"] for step in found["steps"]] == ["faster", "faster"]
    assert found["gain"]["prefill_tps"]["ratio"] == pytest.approx(12, rel=0.05)
    assert "slowed by a batch of 2 tokens and the lack of flash attention" in said
    side = "~/build/llama-server#~/m.gguf"
    arguments = ["--args", "a:-ub 2 -fa off", "--args", "b:-ub 512 -fa on", "--one-at-a-time"]
    assert shlex.split(found["check"]) == ["llmduel", "quality", side, side, *arguments]
    private = " ".join(llmduel_here("report", "--no-text").stdout.split())
    assert "check it with llmduel quality" in private and "-ub 2" not in private


@pytest.mark.slow
def test_a_trial_that_does_not_start_is_a_result(scripted_clock):
    found, said = explain(write_program("build", (1, 0)), "--model", "m.gguf", "--args", "-ub 2")
    assert found["command"] is None and "The likeliest cause, not proved: a batch of 2 tokens." in said


def test_a_server_that_cannot_be_judged_is_not_called_sound(serve, dead_url):
    assert "It truncated the prompt, so llmduel cannot say that it is healthy." in explain(serve(context_length=300))[1]
    assert "No reply was finished" in explain(serve("llama.cpp", context_length=300), status=3)[1]
    assert "No reply was finished" in explain(dead_url, status=3)[1]
    assert "has no ceiling to judge its speed by" in explain(serve(**paced()))[1]

    def fail_at_last(_):
        failing.failure = (500, {"error": "no kernel"}) if len(failing.runs) == 4 else None

    failing = serve(before_reply=fail_at_last)
    assert "1 of its 4 requests failed, so llmduel cannot say that it is healthy." in explain(failing, status=3)[1]


@pytest.mark.parametrize(
    ("cancelled", "limits", "answer"),
    [(False, (), "Nothing is wrong"), (False, ("power",), "Nothing is wrong"), (True, (), "It was not measured to")],
)
def test_only_a_whole_measurement_is_sound_and_a_power_limit_is_no_fault(cancelled, limits, answer):
    duel = MadeUp(urls=("http://a",), step=DiagnosisPart("alone"))
    decoded(llama_8b(), 120, held(6), (gpu(limits=limits),), duel=duel, cpu_share=0)
    duel.apply(events.DuelEnded(9000, cancelled=cancelled))
    assert VIEW.headline(duel, on_screen=True).startswith(answer)


def test_the_line_for_a_copy_has_flags_that_llama_server_takes():
    duel = MadeUp(engine="llama.cpp", urls=("http://a",), step=DiagnosisPart("alone"))
    decoded(None, 10, duel=duel, setup={SetupKey.SLOTS: 4}, cpu_share=0.5, files=("~/llama-server", "~/m.gguf"))
    duel.apply(events.SensorsRead(9000, CpuReading(), {}))
    (line,) = VIEW.account(duel, False).commands.values()
    assert "b:-np 1 -ctk q8_0 -ctv q8_0 -fa on" in shlex.split(line)
