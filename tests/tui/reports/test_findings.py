"""Which findings a person is shown, in what order, and in how many words."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from msgspec.structs import replace as changed

from backends.analysis.findings import CODES
from backends.analysis.findings.causes import EXPLAINED_BY, is_explained
from backends.commands import conditions_held, findings, main_findings
from backends.model import events
from backends.model.observations import Finding
from backends.model.readings import CpuReading, MemoryReading
from backends.model.setup import SetupKey, Source
from tests.support import shapes
from tests.support.folded import loaded
from tests.support.made_up import MadeUp
from tests.support.made_up_quality import SHIFTED, made_up_quality
from tui.reports.findings import finding_entries, warning_lines
from tui.reports.json_report import json_report

SWEEP = Path(__file__).parents[2] / "backends/recordings/format-3/sweep.jsonl"


def codes(found):
    return [finding.code for finding in found]


def slow_sides(speeds, **seen_by_side):
    duel = MadeUp(urls=[f"http://{place}" for place in range(len(speeds))])
    for side, tps in zip(duel.sides, speeds, strict=True):
        shapes.decoded(shapes.smol(), tps, duel=duel, side=side, **seen_by_side.get(side, {}))
    duel.apply(events.CpuMeasured(0, 43))
    return duel


def test_every_cause_and_effect_is_a_code():
    assert {*EXPLAINED_BY, *(cause for causes in EXPLAINED_BY.values() for cause in causes)} <= set(CODES)


def test_a_truncated_prompt_is_one_warning_and_the_json_and_fail_on_keep_its_effects():
    sweep = loaded(SWEEP)
    assert [entry.code for entry in finding_entries(sweep) if entry.kind == "warning"] == ["truncated"]
    effects = ["workload_too_long", "context_shift", "cached_prefill"]
    assert set(effects) <= {finding["code"] for finding in json.loads(json_report(sweep))["findings"]}
    assert list(conditions_held(sweep, effects)) == effects


def test_a_cause_explains_only_its_own_side_and_a_note_explains_no_warning():
    slow = Finding("below_ceiling", "b", "warning", "", "")
    build, busy = Finding("generic_build", "b", "warning", "", ""), Finding("busy_machine", None, "warning", "", "")
    assert is_explained(slow, [build]) and is_explained(slow, [busy])
    assert not is_explained(slow, [replace(build, side="a"), replace(busy, severity="note")])


def test_the_screens_line_is_the_generic_build_and_not_the_setting_that_was_ignored():
    duel = slow_sides([78, 13], b={"unused_cpu_features": ("AVX2",)})
    duel.duel.started = changed(duel.started, chosen={"b": ("num_thread",)})
    duel.apply(events.BackendSeen(0, "b", changed(duel.backends["b"], ignored=("num_thread",))))
    assert "below_ceiling" in codes(findings(duel))
    assert warning_lines(duel, main_findings(duel)) == [
        "B's build was compiled without AVX2, which this CPU has.",
        "B ignores num_thread on this route.",
    ]


def test_a_finding_of_several_sides_is_said_once_and_a_is_named_by_its_label():
    (entry,) = [entry for entry in finding_entries(slow_sides([13, 78, 12, 11])) if entry.code == "below_ceiling"]
    assert entry.message.startswith("below_ceiling: A (0) decodes at 13.0 tok/s")
    assert entry.message.endswith(" tok/s. Also seen on C and D.")
    assert entry.advice.count("llmduel explain") == 1


@pytest.mark.parametrize(("origin", "shown"), [({"args": "-t 1"}, False), (None, True)])
def test_a_flag_that_the_user_gave_one_side_is_not_called_a_difference(origin, shown):
    duel = MadeUp(engine="llama.cpp")
    duel.apply(events.BackendSeen(0, "b", changed(duel.backends["b"], origin=origin)))
    for side, threads, source in (("a", 4, Source.LOG), ("b", 1, Source.FLAG)):
        duel.apply(events.SetupSeen(0, side, {SetupKey.THREADS: threads}, sources={SetupKey.THREADS: source}))
    duel.round_at(1, 50, 20)
    assert "settings_differ" in codes(findings(duel))
    assert ("settings_differ" in codes(main_findings(duel))) == shown


def test_many_differences_are_only_named():
    duel = MadeUp()
    for side, size in (("a", 4), ("b", 8)):
        duel.apply(events.SetupSeen(0, side, dict.fromkeys((SetupKey.THREADS, SetupKey.BATCH, SetupKey.SLOTS), size)))
    duel.round_at(1, 50, 20)
    (finding,) = main_findings(duel)
    assert finding.message == "The set-ups differ in threads, batch and slots, which may account for a gap."
    assert "table of set-ups" in finding.advice


@pytest.mark.parametrize(
    ("seen", "threads", "percent", "shown"),
    [
        ({"cpu_share": 1.0}, 8, 30, ["warning"]),
        ({"cpu_share": 1.0}, 4, 30, ["note"]),
        ({"cpu_share": 0.0}, 8, 30, []),
        ({"cpu_share": 0.0}, 8, 90, ["warning"]),
    ],
)
def test_other_work_is_a_warning_only_where_it_takes_cores_from_a_server(seen, threads, percent, shown):
    duel = MadeUp(urls=("http://a", "http://b"))
    duel.run().peaks.background_percents += [percent] * 4
    duel.apply(events.SensorsRead(0, CpuReading(), {"a": MemoryReading()}, ()))
    duel.apply(events.SetupSeen(0, "a", {SetupKey.THREADS: threads}, fast_cores=8, **seen))
    assert [finding.severity for finding in main_findings(duel) if finding.code == "busy_machine"] == shown
    assert "busy_machine" in conditions_held(duel, ["busy_machine"])


@pytest.mark.parametrize(("on", "shown"), [("decode", []), ("ttft", ["outlier"])])
def test_an_outlier_is_shown_only_on_a_figure_that_was_asked_about(on, shown):
    duel = MadeUp(urls=("http://a",), on=(on,))
    for number, wait in enumerate([0.2, 0.21, 0.9, 0.2, 0.19, 0.2], 1):
        duel.run("a", number, [wait, wait + 0.1, wait + 0.2], output_tokens=3)
    assert (codes(findings(duel)), codes(main_findings(duel))) == (["outlier"], shown)


@pytest.mark.parametrize(("kind", "shown"), [("Q4_K_M", []), ("Q8_0", ["quality_shifted"])])
def test_a_four_bit_file_that_shifts_like_one_gets_no_warning(kind, shown):
    duel = made_up_quality(SHIFTED)
    for side, own in (("a", "F16"), ("b", kind)):
        duel.apply(events.SetupSeen(0, side, {SetupKey.QUANTISATION: own}))
    assert (codes(findings(duel)), codes(main_findings(duel))) == (["quality_shifted"], shown)
