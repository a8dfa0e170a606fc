"""A duel as JSON. Its keys are a promise to other programs: add to them, and change none."""

from dataclasses import asdict
from typing import Any

import msgspec

from backends.analysis import metrics
from backends.analysis.findings import findings
from backends.analysis.state import Duel, Run
from backends.analysis.truncation import check_prompt
from backends.analysis.verdicts import verdicts
from backends.events import SIDES, Backend

FORMAT = 1


def json_report(duel: Duel) -> bytes:
    report = {
        "format": FORMAT,
        "mode": duel.started.mode if duel.started else None,
        "backends": {side: _backend(duel.backends.get(side)) for side in SIDES},
        "runs": [_run(run) for run in duel.runs],
        "verdicts": {
            key: {name: getattr(judged, name) for name in ("outcome", "ratio", "low", "high", "reason")}
            for key, judged in verdicts(duel).items()
        },
        "findings": [asdict(finding) for finding in findings(duel)],
    }
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"


def _backend(backend: Backend | None) -> dict[str, Any]:
    return {name: getattr(backend, name, None) for name in ("engine", "version", "model", "context", "url", "api")}


def _run(run: Run) -> dict[str, Any]:
    ended, failure, usage, check = run.ended, run.failure, run.usage, check_prompt(run)
    return {
        "side": run.side,
        "round": run.started.round,
        "warmup": run.started.purpose == "warmup",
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
        "model_loaded": run.loaded_model,
        "prompt": {
            "state": check.state,
            "sent": check.sent,
            "read": check.read,
            "cached": usage.cached_tokens,
            "exact": check.exact,
            "reason": check.reason or None,
        },
        "server": {name: _rounded(getattr(usage, name)) for name in ("load_ms", "prefill_ms", "decode_ms")},
        "peak_rss_bytes": run.peaks.rss_bytes,
        "peak_vram_bytes": run.peaks.vram_bytes,
        "gpu_temp_max_c": run.peaks.gpu_temp_c,
        "gpu_clock_min_mhz": run.peaks.lowest_clock_mhz,
    }


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
