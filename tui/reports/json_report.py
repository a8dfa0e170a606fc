"""A duel as JSON. Its keys are a promise to other programs: add to them, and change none."""

from dataclasses import asdict
from typing import Any

import msgspec

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.prompts import lost_text, token_use
from backends.analysis.prompts.cache_use import CacheUse
from backends.analysis.prompts.repeated_parts import Repeats, Stretch
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies import agreement, reply_faults
from backends.analysis.run import Run
from backends.analysis.setups.labels import labels
from backends.analysis.setups.side_by_side import setup
from backends.analysis.setups.start_settings import effective, sources
from backends.analysis.speed import metrics
from backends.analysis.speed.figures import FIGURES
from backends.analysis.speed.summary import Summary, summarise
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import Verdict, verdicts
from backends.commands import findings, subject_of
from backends.model.observations import Backend
from backends.model.requests import SIDES, Side
from backends.model.setup import SetupKey
from tui.reports.privacy import redacted
from tui.reports.replies import compared_parts
from tui.reports.view import view_of

FORMAT = 1
_MOST_LISTED = 64
"""Of the messages that a watched request lost. A long chat loses the same ones on every turn."""
_VERDICT_KEYS = ("outcome", "ratio", "low", "high", "reason", "basis", "common_length")
_FINDING_KEYS = ("code", "side", "severity", "message", "advice")


def json_report(experiment: Experiment) -> bytes:
    experiment = redacted(experiment)
    parts, subject = experiment.parts, subject_of(experiment)
    duel = subject.duel
    judged = {side: _overall_verdicts(subject, side) for side in (SIDES[1], *duel.candidates)}
    started = parts[0].started
    summaries = {side: summary_object(summarise(duel, side)) for side in duel.sides}
    repeats = Repeats() if duel.step.observed else None
    report: dict[str, Any] = {
        "format": FORMAT,
        "date": started.date if started else None,
        "machine": duel.machine or None,
        "mode": started.mode if started else None,
        "workload": started.workload if started else None,
        "backends": {
            side: _backend(duel.backends.get(side)) | {"label": label} for side, label in labels(duel).items()
        },
        "runs": [run_object(run, part) for part in parts for run in part.runs],
        "token_use": [
            _token_use(run, part, repeats)
            for part in parts
            for side in duel.sides
            for run in token_use.distinct_runs(part, side)
        ],
        "verdicts": verdicts_object(judged["b"]),
        "comparisons": {side: verdicts_object(judged[side]) for side in duel.candidates},
        "outlier_rounds": _outlier_rounds(judged["b"]),
        "outlier_rounds_by_side": {side: _outlier_rounds(judged[side]) for side in duel.candidates},
        # The last point's figures would pass for those of the whole sweep.
        "summary": _nulls(summaries) if duel.step.has_parts else summaries,
        "setups": setups_object(duel),
        "effective": {side: _effective(duel, side) for side in duel.sides},
        "outputs": _outputs(subject),
        "notices": list(dict.fromkeys(notice.message for part in parts for notice in part.notices)),
        "findings": [{name: getattr(finding, name) for name in _FINDING_KEYS} for finding in findings(experiment)],
        "sweep": None,
    }
    report |= view_of(experiment).json(experiment)
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"


def _backend(backend: Backend | None) -> dict[str, Any]:
    names = ("engine", "version", "model", "context", "url", "api", "origin", "runner", "remote_host")
    return {name: getattr(backend, name, None) for name in names}


def _overall_verdicts(subject: Experiment, side: Side) -> dict[str, Verdict]:
    """The last part's would pass for those of all."""
    if len(subject.parts) > 1 and subject.duel.candidates:
        return {figure.key: Verdict("undecided").undecided(Unfair.SWEEP) for figure in FIGURES}
    return verdicts(subject.duel, side)


def verdicts_object(judged: dict[str, Verdict]) -> dict[str, Any]:
    return {key: {name: getattr(each, name) for name in _VERDICT_KEYS} for key, each in judged.items()}


def _outlier_rounds(judged: dict[str, Verdict]) -> dict[str, tuple[int, ...]]:
    return {key: each.outlier_rounds for key, each in judged.items()}


def setups_object(duel: Duel) -> dict[Side, dict[str, str | None]]:
    return {side: {**setup(duel, side), **({"template": None} if duel.private else {})} for side in duel.sides}


def _effective(duel: Duel, side: Side) -> dict[str, Any]:
    setup, read_at = duel.setups[side].setup if side in duel.setups else {}, sources(duel, side)
    build = {str(key): setup[key] for key in (SetupKey.DEVICE, SetupKey.CPU_FEATURES) if key in setup}
    return {
        name: {"value": value, "source": read_at.get(name)} for name, value in (effective(duel, side) | build).items()
    }


def run_object(run: Run, part: Duel) -> dict[str, Any]:
    ended, failure, usage, check = run.ended, run.failure, run.usage, check_prompt(run)
    count = run.counted.count if run.counted else None
    gpu, missing = metrics.gpu_use(run), lost_text.missing_messages(run)
    return {
        "side": run.side,
        "round": run.started.round,
        "warmup": run.started.purpose == "warmup",
        "purpose": run.started.purpose,
        "turn": part.turn,
        "point": part.step.value_of(run.side),
        "request": run.request and msgspec.structs.asdict(run.request),
        "flags": run.flags,
        "marker": run.started.marker or None,
        "status": ended.status if ended else "incomplete",
        "error": failure.message if failure else None,
        "advice": failure.advice if failure else None,
        "log": (failure.log or None) if failure else None,
        "text": None if part.private else run.text,
        "reasoning": None if part.private else run.reasoning,
        "tool_calls": None
        if part.private
        else [{"name": call.name, "arguments": call.arguments} for call in run.calls],
        **{figure.key: _rounded(figure.of(run)) for figure in FIGURES},
        "output_tokens": metrics.output_tokens(run) or None,
        "output_tokens_exact": metrics.output_tokens_exact(run),
        "stop_reason": ended.stop_reason if ended else None,
        "stopped_at": lost_text.stopped_at(run),
        "runaway": run.runaway,
        "expect_passed": reply_faults.meets_expect(run),
        "losses": lost_text.losses(run),
        "model_loaded": run.loaded_model,
        "prompt": {
            "state": check.state,
            "sent": check.sent,
            "read": check.read,
            "cached": usage.cached_tokens,
            "exact": check.exact,
            "reason": check.reason or None,
            "sent_low": check.sent if check.exact else count and count.low,
            "sent_high": check.sent if check.exact else count and count.high,
            "counted_by": count and count.method.words,
            "context": check.context,
            "dropped_messages": None if run.request and len(missing) > _MOST_LISTED else missing,
            "dropped_ranges": _ranges(missing),
            "cut": lost_text.cut_spans(run),
        },
        "cache": run.cache and _cache(run.cache, part.private),
        "server": {
            name: _rounded(getattr(usage, name)) if run.timed else None
            for name in ("load_ms", "prefill_ms", "decode_ms")
        },
        "overhead_ms": _rounded(metrics.overhead_ms(run)),
        "stalls": metrics.stalls(run) if run.timed and run.stream.gaps_s else None,
        "longest_gap_ms": _rounded(metrics.longest_gap_ms(run)),
        "peak_rss_bytes": run.peaks.rss_bytes,
        "peak_rss_anonymous_bytes": run.peaks.rss_anonymous_bytes,
        "peak_rss_file_bytes": run.peaks.rss_file_bytes,
        "cpu_temp_max_c": run.peaks.cpu_temp_c,
        "gpus": sorted(run.peaks.gpus),
        "peak_vram_bytes": run.peaks.vram_bytes,
        "gpu_temp_max_c": run.peaks.gpu_temp_c,
        "gpu_clock_min_mhz": run.peaks.lowest_clock_mhz,
        "gpu_power_w": _rounded(gpu.power_w),
        "gpu_power_includes_cpu": gpu.includes_cpu,
        "gpu_utilisation_percent": _rounded(gpu.utilisation_percent),
        "energy_per_token_j": _rounded(gpu.energy_per_token_j),
        "energy_missing": gpu.no_energy,
        "draft_tokens": usage.draft_tokens,
        "accepted_draft_tokens": usage.accepted_draft_tokens,
        "draft_acceptance": _rounded(metrics.draft_acceptance(run)),
    }


def _cache(use: CacheUse, private: bool) -> dict[str, Any]:
    change = use.change
    quoted = None if private else change
    return {
        "continues": use.continues,
        "reusable": use.reusable,
        "first_change": change and {"message": change.message, "char": change.char},
        "change": change and change.kind,
        "before": quoted and quoted.lead + quoted.before + quoted.tail,
        "after": quoted and quoted.lead + quoted.after + quoted.tail,
        "missed": use.miss,
        "lost_tokens": use.lost_tokens,
        "lost_ms": _rounded(use.lost_ms),
        "lost_ms_high": _rounded(use.most_ms),
        "inferred": use.inferred,
    }


def _ranges(positions: tuple[int, ...]) -> list[list[int]]:
    """The first and the last of each unbroken row."""
    ranges: list[list[int]] = []
    for position in positions:
        if ranges and ranges[-1][1] == position - 1:
            ranges[-1][1] = position
        else:
            ranges.append([position, position])
    return ranges


def _token_use(run: Run, duel: Duel, repeats: Repeats | None) -> dict[str, Any]:
    context = check_prompt(run).context
    stretches = repeats.stretches(run) if repeats else map(Stretch, token_use.parts_of(run))
    parts = [
        msgspec.structs.asdict(part)
        | {
            "count": count,
            "share": _rounded(part.tokens / context) if context else None,
            "tool": None if duel.private else part.tool,
        }
        for part, count in stretches
    ]
    place = {"side": run.side, "round": run.started.round, "point": duel.step.value_of(run.side)}
    return place | {"context": context, "parts": parts}


def summary_object(summary: Summary) -> dict[str, Any]:
    figures = asdict(summary)
    spreads = {key: all_rounded(spread) for key, spread in figures.pop("spreads").items()}
    if seen := summary.expected:
        figures["expected"] = msgspec.structs.asdict(seen) | {"rate": _rounded(seen.rate)}
    return spreads | all_rounded(figures)


def _outputs(subject: Experiment) -> dict[str, Any]:
    duel, parts = subject.duel, compared_parts(subject)
    against_a = {side: _against_a(parts, side) for side in duel.candidates}
    differences = [each["first_difference"] for each in against_a.values() if each["first_difference"]]
    all_compared = against_a and all(each["identical"] is not None for each in against_a.values())
    repeats = {side: {agreement.repeatable(part, side) for part in parts} - {None} for side in duel.sides}
    return {
        "identical": not differences if differences or all_compared else None,
        "first_difference": next(iter(differences), None),
        "comparisons": against_a,
        "repeatable": {side: all(seen) if seen else None for side, seen in repeats.items()},
    }


def _against_a(parts: list[Duel], side: Side) -> dict[str, Any]:
    for part in parts:
        if found := agreement.first_divergence(part, side):
            place = {"round": found.round, "char": found.char, "word": found.word}
            point = {"point": part.step.value_of(side)} if part.step.has_parts else {}
            return {"identical": False, "first_difference": place | point}
    return {"identical": any(agreement.comparable(part, side) for part in parts) or None, "first_difference": None}


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)


def all_rounded(figures: dict[str, Any]) -> dict[str, Any]:
    return {name: _rounded(value) if isinstance(value, float) else value for name, value in figures.items()}


def _nulls(figures: Any) -> Any:
    return {name: _nulls(value) for name, value in figures.items()} if isinstance(figures, dict) else None
