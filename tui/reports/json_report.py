"""The top level of the JSON result. A command adds one key to it, through its `View`."""

from typing import Any, Literal

from msgspec import UNSET
from msgspec.structs import astuple

from backends.analysis.devices.machine_state import machine_state
from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.prompts.repeated_parts import Repeats
from backends.analysis.prompts.token_use import distinct_runs
from backends.analysis.replies import agreement
from backends.analysis.setups.labels import labels
from backends.analysis.speed.figures import judged_figures
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import asked_figures, prompt_groups, verdict, verdicts
from backends.commands import findings, subject_of
from backends.model.events import Mode
from backends.model.requests import SIDES, Side
from tui.reports.json_object import JsonObject, JudgedKey, encoded, plain
from tui.reports.json_prompt import TokenUseJson, token_use_json
from tui.reports.json_run import RunJson, run_json
from tui.reports.json_side import (
    BackendJson,
    SettingJson,
    SummaryJson,
    backend_json,
    effective_json,
    setup_json,
    summary_json,
)
from tui.reports.json_verdict import VerdictJson, verdicts_json
from tui.reports.privacy import redacted
from tui.reports.repeat import repeat_of
from tui.reports.replies import compared_parts
from tui.reports.view import view_of

FORMAT = 1


class DifferenceJson(JsonObject):
    """Where two replies first differ"""

    round: int
    char: int
    word: int
    """The round, and the place in its replies."""
    point: object = UNSET
    """Only in a sweep: the point."""


class AgreementJson(JsonObject):
    """A side's replies against A's"""

    identical: bool | None
    """Whether it says what A says; `null` if they finished no prompt that was the very same."""
    first_difference: DifferenceJson | None
    """Where it first does not."""


class OutputsJson(JsonObject):
    """The replies compared"""

    identical: bool | None
    """Whether every side says what A says."""
    first_difference: DifferenceJson | None
    """That of the first side that differs."""
    comparisons: dict[Side, AgreementJson]
    """The same two for each side after A."""
    repeatable: dict[Side, bool | None]
    """Whether the side gave the same reply to the same prompt; `null` if none was sent twice."""


class FindingJson(JsonObject):
    """A finding"""

    code: str
    """One of the [findings' codes](findings.md)."""
    side: Side | None
    """`null` for several."""
    severity: Literal["note", "warning"]
    """How much it matters."""
    message: str
    advice: str
    """What was seen, and what to try."""


class PromptComparisonsJson(JsonObject):
    """The verdicts on one prompt"""

    prompt: int
    """Its place among the prompts or kinds, from 0, in the order that they were first sent."""
    kind: str | None
    """Prompts that have a `kind` are judged together."""
    comparisons: dict[Side, dict[JudgedKey, VerdictJson]]
    """As at the top level, for the figures of `on`. All the prompts share the 5% chance of a false winner."""


class TurnJson(JsonObject):
    """An earlier turn of a conversation"""

    turn: int
    """From 1. A turn that was sent again is listed again."""
    backends: dict[Side, BackendJson]
    runs: list[RunJson]
    """As at the top level. The sides may change between turns."""


class MachineStateJson(JsonObject):
    """The machine's state

    These are the worst [readings](../sensors.md) during the measured runs of the sides on this machine.
    """

    memory_pressure: Literal["normal", "warning", "critical"] | None
    peak_swap_used_bytes: int | None
    """Of the whole machine."""
    cpu_clock_limit_min_percent: int | None
    """On Windows: the share of its clock that heat, power or the power plan allowed the CPU."""
    on_battery: bool | None
    low_power_mode: bool | None
    """Whether that held."""


class ResultJson(JsonObject):
    """The result"""

    format: int
    """1."""
    date: str | None
    """When it began, in ISO 8601."""
    command: str | None
    """[The command that repeats it](../commands/recordings.md#llmduel-report), for a POSIX shell; `null`
    where there is none."""
    machine: dict[str, str] | None
    """Where llmduel ran: `system`, `cpu`, `memory`, `python`, `llmduel`, and `gpu` and `driver` if there are any.
    `machine` is `null` if that was not recorded."""
    machine_state: MachineStateJson
    """What may have slowed the whole machine."""
    mode: Mode | None
    """Whether the sides took turns."""
    workload: str | None
    """The workload's name, if there is one."""
    on: list[str]
    """The figures that the command was about, as [`--on`](../commands/run.md#what-is-compared) names them."""
    backends: dict[Side, BackendJson]
    """What each side is."""
    runs: list[RunJson]
    """Every run, in the order that they started, without probes."""
    earlier_turns: list[TurnJson]
    """Empty outside a conversation. In one, every other key is about the last turn."""
    token_use: list[TokenUseJson]
    """[Where the tokens go](../truncation.md#where-the-tokens-go), once for each side and prompt."""
    verdicts: dict[JudgedKey, VerdictJson]
    """The same as `comparisons.b`. With one side, each is `undecided`."""
    comparisons: dict[Side, dict[JudgedKey, VerdictJson]]
    """Each side after A against A."""
    by_prompt: list[PromptComparisonsJson]
    """Empty unless one duel had several prompts."""
    outlier_rounds: dict[JudgedKey, tuple[int, ...]]
    """The same as `outlier_rounds_by_side.b`."""
    outlier_rounds_by_side: dict[Side, dict[JudgedKey, tuple[int, ...]]]
    """The rounds that were left out of each ratio."""
    summary: dict[Side, SummaryJson]
    """Each side's figures over all its runs. In a sweep, every value in it is `null`."""
    setups: dict[Side, dict[str, str | None]]
    """What is known of each set-up, as text for people: its names may change."""
    effective: dict[Side, dict[str, SettingJson]]
    """Each [effective setting](../servers.md#what-each-server-runs-with) that is known, and `device` and
    `cpu_features`."""
    outputs: OutputsJson
    """Whether the sides say the same."""
    notices: list[str]
    """llmduel's own messages, such as a recording that could not be written."""
    findings: list[FindingJson]
    """Every finding."""
    sweep: None = None
    """`null`, unless it is [a sweep](#a-sweep) or [one for the best settings](#a-sweep-for-the-best-settings)."""


def json_report(experiment: Experiment) -> bytes:
    experiment = redacted(experiment)
    result = plain(_result(experiment))
    if subject_of(experiment).duel.step.has_parts:
        # The last point's figures would pass for those of the whole sweep.
        result["summary"] = _nulls(result["summary"])
    view = view_of(experiment)
    if (section := view.json(experiment)) is not None:
        result[view.json_key] = section
    return encoded(result)


def _turn(duel: Duel) -> TurnJson:
    backends = {side: backend_json(duel, side, label) for side, label in labels(duel).items()}
    return TurnJson(turn=duel.turn, backends=backends, runs=[run_json(run, duel) for run in duel.runs])


def _result(experiment: Experiment) -> ResultJson:
    parts, subject = experiment.parts, subject_of(experiment)
    duel, started = subject.duel, parts[0].started
    judged = {side: _overall_verdicts(subject, side) for side in (SIDES[1], *duel.candidates)}
    repeats = Repeats() if duel.step.observed else None
    return ResultJson(
        format=FORMAT,
        date=started.date if started else None,
        command=repeat_of(experiment).line or None,
        machine=duel.machine or None,
        machine_state=MachineStateJson(*astuple(machine_state(duel))),
        mode=started.mode if started else None,
        workload=started.workload if started else None,
        on=list(started.on) if started else [],
        by_prompt=_by_prompt(duel) if len(subject.parts) == 1 else [],
        backends={side: backend_json(duel, side, label) for side, label in labels(duel).items()},
        runs=[run_json(run, part) for part in parts for run in part.runs],
        earlier_turns=[_turn(turn) for turn in experiment.earlier_turns],
        token_use=[
            token_use_json(run, part, repeats)
            for part in parts
            for side in duel.sides
            for run in distinct_runs(part, side)
        ],
        verdicts=verdicts_json(judged["b"]),
        comparisons={side: verdicts_json(judged[side]) for side in duel.candidates},
        outlier_rounds=_outlier_rounds(judged["b"]),
        outlier_rounds_by_side={side: _outlier_rounds(judged[side]) for side in duel.candidates},
        summary={side: summary_json(duel, side) for side in duel.sides},
        setups={side: setup_json(duel, side) for side in duel.sides},
        effective={side: effective_json(duel, side) for side in duel.sides},
        outputs=_outputs(subject),
        notices=list(dict.fromkeys(notice.message for part in parts for notice in part.notices)),
        findings=[
            FindingJson(each.code, each.side, each.severity, each.message, each.advice) for each in findings(experiment)
        ],
    )


def _overall_verdicts(subject: Experiment, side: Side) -> dict[str, Verdict]:
    """With several parts there is no verdict, as the last part's would pass for that of all."""
    if len(subject.parts) > 1 and subject.duel.candidates:
        return {figure.key: Verdict("undecided").undecided(Unfair.SWEEP) for figure in judged_figures()}
    return verdicts(subject.duel, side)


def _by_prompt(duel: Duel) -> list[PromptComparisonsJson]:
    groups = prompt_groups(duel) if duel.candidates else []
    found = []
    for place, group in enumerate(groups if len(groups) > 1 else []):
        comparisons = {
            side: verdicts_json({figure.key: verdict(duel, figure, side, group) for figure in asked_figures(duel)})
            for side in duel.candidates
        }
        found.append(PromptComparisonsJson(place, group if isinstance(group, str) else None, comparisons))
    return found


def _outlier_rounds(judged: dict[str, Verdict]) -> dict[str, tuple[int, ...]]:
    return {key: each.outlier_rounds for key, each in judged.items()}


def _outputs(subject: Experiment) -> OutputsJson:
    duel, parts = subject.duel, compared_parts(subject)
    against_a = {side: _against_a(parts, side) for side in duel.candidates}
    differences = [each.first_difference for each in against_a.values() if each.first_difference]
    identical = None
    if differences:
        identical = False
    elif against_a and all(each.identical for each in against_a.values()):
        identical = True
    return OutputsJson(
        identical=identical,
        first_difference=differences[0] if differences else None,
        comparisons=against_a,
        repeatable={side: _repeatable(parts, side) for side in duel.sides},
    )


def _against_a(parts: list[Duel], side: Side) -> AgreementJson:
    for part in parts:
        if found := agreement.first_divergence(part, side):
            point = part.step.value_of(side) if part.step.has_parts else UNSET
            return AgreementJson(False, DifferenceJson(found.round, found.char, found.word, point))
    compared = any(agreement.comparable(part, side) for part in parts)
    return AgreementJson(True if compared else None, None)


def _repeatable(parts: list[Duel], side: Side) -> bool | None:
    answers = {agreement.repeatable(part, side) for part in parts} - {None}
    return all(answers) if answers else None


def _nulls(value: Any) -> Any:
    """The same keys, with None for every value."""
    return {key: _nulls(item) for key, item in value.items()} if isinstance(value, dict) else None
