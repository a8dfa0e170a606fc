from pathlib import Path

from backends.analysis.findings.build import generic_build
from backends.analysis.setups.side_by_side import setup_rows
from backends.analysis.setups.start_settings import Difference, differences, took_effect
from backends.commands import findings
from backends.commands.explain.explanation import changes
from backends.duel.like import made_like
from backends.engines.target import Address, Target
from backends.launch.launcher import Launcher
from backends.launch.spec import LaunchSpec
from backends.model import events
from backends.model.events import SetupSeen
from backends.model.setup import SetupKey, Source
from tests.support.made_up import MadeUp


def seen(duel, side, setup, **more):
    duel.apply(SetupSeen(0, side, {SetupKey(key): value for key, value in setup.items()}, **more))
    return duel


def test_spellings_and_unknowns_are_no_differences():
    a = {"threads": 4, "flash_attention": 1, "kv_cache": "F16", "kv_cache_values": "f16", "batch": None}
    b = {"threads": 1, "flash_attention": "on", "kv_cache": "q8_0", "kv_cache_values": "q8_0", "batch": 64}
    duel = seen(seen(MadeUp(), "a", a, extras={}), "b", b, extras={"arg:--mlock": True})
    assert differences(duel, "a", "b") == [
        Difference("threads", 4, 1),
        Difference("kv_cache", "f16", "q8_0"),
        Difference("arg:--mlock", None, True),
    ]
    assert not next(row for row in setup_rows(duel) if row.key == "flash_attention").differs


def test_a_setting_took_effect_only_if_it_was_seen():
    duel = seen(MadeUp(), "a", {"threads": 2, "flash_attention": "auto", "gpu_layers": "all", "layers": 30})
    asked = [("threads", "2"), ("threads", 4), ("flash_attention", True), ("gpu_layers", 99), ("gpu_layers", 9)]
    assert [took_effect(duel, "a", *each) for each in asked] == [True, False, None, True, False]
    assert took_effect(duel, "a", "batch", 64) is took_effect(duel, "a", "arg:--mlock", True) is None


def test_cpu_features_matter_unless_the_whole_model_is_on_a_gpu():
    duel = seen(MadeUp(), "a", {"gpu_layers": "all"}, unused_cpu_features=("AVX2",))
    seen(duel, "b", {"gpu_layers": 0}, unused_cpu_features=("AVX2",), sees_gpu=False)
    assert [(each.side, each.summary) for each in generic_build(duel)] == [
        ("b", "B's build was compiled without AVX2, which this CPU has.")
    ]
    seen(duel, "a", {"gpu_layers": 0}, unused_cpu_features=("AVX2",))
    assert {each.summary[:24] for each in generic_build(duel)} == {"The build of A and B was"}


def test_an_assumed_default_is_called_that_and_is_not_passed_on():
    duel = MadeUp(engine="llama.cpp")
    for side, batch, source in (("a", 2048, Source.DEFAULT), ("b", 64, Source.FLAG)):
        duel.apply(events.SetupSeen(0, side, {SetupKey.BATCH: batch}, sources={SetupKey.BATCH: source}))
    duel.round_at(1, 50, 50)
    assert any("batch (A: presumably 2048; B: 64)" in finding.message for finding in findings(duel))
    assert [change.assumed for change in changes(duel, "b")] == [(False, True)]
    launcher = Launcher(LaunchSpec(program=Path("llama-server"), model_text="m.gguf"))
    varied, notice = made_like(duel, "b", Target(Address("127.0.0.1", launcher.port), managed=launcher), "a")
    assert (varied.managed.spec.arguments, "batch, ubatch" in notice.message) == ((), True)
