"""A duel as JSON. Its keys are a promise to other programs: add to them, and change none."""

from dataclasses import asdict
from typing import Any

import msgspec

from backends.analysis import losses, metrics, outputs
from backends.analysis.findings import findings
from backends.analysis.run import Run
from backends.analysis.setups import setup
from backends.analysis.state import Duel
from backends.analysis.summary import Summary, summarise
from backends.analysis.truncation import check_prompt
from backends.analysis.verdicts import verdicts
from backends.events import SIDES, Backend, Survey

FORMAT = 1


def json_report(duel: Duel) -> bytes:
    report: dict[str, Any] = {
        "format": FORMAT,
        "mode": duel.started.mode if duel.started else None,
        "workload": duel.started.workload if duel.started else None,
        "backends": {side: _backend(duel.backends.get(side)) for side in SIDES},
        "runs": [_run(run, duel.turn) for run in duel.runs],
        "verdicts": {
            key: {name: getattr(judged, name) for name in ("outcome", "ratio", "low", "high", "reason")}
            for key, judged in verdicts(duel).items()
        },
        "summary": {side: _summary(summarise(duel, side)) for side in SIDES},
        "setups": {side: setup(duel, side) for side in SIDES},
        "outputs": _outputs(duel),
        "notices": [notice.message for notice in duel.notices],
        "findings": [asdict(finding) for finding in findings(duel)],
    }
    if duel.surveys:
        report["context"] = {side: _survey(survey) for side, survey in duel.surveys.items()}
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"


def _backend(backend: Backend | None) -> dict[str, Any]:
    return {name: getattr(backend, name, None) for name in ("engine", "version", "model", "context", "url", "api")}


def _run(run: Run, turn: int) -> dict[str, Any]:
    ended, failure, usage, check = run.ended, run.failure, run.usage, check_prompt(run)
    count = run.counted.count if run.counted else None
    return {
        "side": run.side,
        "round": run.started.round,
        "warmup": run.started.purpose == "warmup",
        "turn": turn,
        "marker": run.started.marker or None,
        "status": ended.status if ended else "incomplete",
        "error": failure.message if failure else None,
        "advice": failure.advice if failure else None,
        "text": run.text,
        "reasoning": run.reasoning,
        **{metric.key: _rounded(metric.of(run)) for metric in metrics.METRICS},
        "output_tokens": metrics.output_tokens(run) or None,
        "output_tokens_exact": metrics.output_tokens_exact(run),
        "stop_reason": ended.stop_reason if ended else None,
        "stopped_at": losses.stopped_at(run),
        "losses": losses.losses(run),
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
            "counted_by": count and count.method,
            "context": check.context,
            "dropped_messages": sorted({*losses.dropped_messages(run), *losses.omitted_messages(run)}),
            "cut": losses.cut_stretches(run),
        },
        "server": {name: _rounded(getattr(usage, name)) for name in ("load_ms", "prefill_ms", "decode_ms")},
        "overhead_ms": _rounded(metrics.overhead_ms(run)),
        "stalls": metrics.stalls(run) if run.stream.gaps_s else None,
        "longest_gap_ms": _rounded(metrics.longest_gap_ms(run)),
        "peak_rss_bytes": run.peaks.rss_bytes,
        "peak_rss_anonymous_bytes": run.peaks.rss_anonymous_bytes,
        "peak_rss_file_bytes": run.peaks.rss_file_bytes,
        "cpu_temp_max_c": run.peaks.cpu_temp_c,
        "gpus": sorted(run.peaks.gpus),
        "peak_vram_bytes": run.peaks.vram_bytes,
        "gpu_temp_max_c": run.peaks.gpu_temp_c,
        "gpu_clock_min_mhz": run.peaks.lowest_clock_mhz,
    }


def _summary(summary: Summary) -> dict[str, Any]:
    figures = asdict(summary)
    spreads = {
        key: {name: _rounded(value) for name, value in spread.items()} for key, spread in figures.pop("spreads").items()
    }
    return spreads | {name: _rounded(value) if isinstance(value, float) else value for name, value in figures.items()}


def _outputs(duel: Duel) -> dict[str, Any]:
    parting = outputs.first_parting(duel)
    return {
        "identical": parting is None if outputs.comparable(duel) else None,
        "first_difference": parting and {"round": parting.round, "char": parting.char, "word": parting.word},
        "repeatable": {side: outputs.repeatable(duel, side) for side in SIDES},
    }


def _survey(survey: Survey) -> dict[str, Any]:
    found = msgspec.structs.asdict(survey)
    failure = found.pop("failure")
    return found | {
        "needles": [msgspec.structs.asdict(needle) for needle in survey.needles],
        "remark": survey.remark or None,
        "error": failure.message if failure else None,
    }


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
