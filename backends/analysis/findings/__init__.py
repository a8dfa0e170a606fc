"""What spoils a comparison, or is worth knowing about one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from backends.analysis.findings import build, cache, elsewhere, hardware, noise, prompt, quality, replies, setup, work
from backends.analysis.findings.watch import Rule, rules_of
from backends.analysis.prompts.cache_tracker import tally
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.analysis.watch import Watch
from backends.model.observations import Finding
from backends.model.requests import Side

# By code, in the order of how much each matters.
RULES: dict[str, Callable[[Duel], Iterator[Finding]]] = {
    "truncated": prompt.truncated,
    "rejected_too_long": prompt.rejected_too_long,
    "quality_damaged": quality.quality_damaged,
    "quality_shifted": quality.quality_shifted,
    "server_changed": work.server_changed,
    "runs_elsewhere": elsewhere.runs_elsewhere,
    "setting_ignored": setup.setting_ignored,
    "workload_too_long": setup.workload_too_long,
    "runaway_reply": replies.runaway_reply,
    "bad_tool_call": replies.bad_tool_call,
    "unseen_output": replies.unseen_output,
    "count_mismatch": work.count_mismatch,
    "tokens_differ": work.tokens_differ,
    "drafts_repeated": work.drafts_repeated,
    "thermal_throttle": hardware.thermal_throttle,
    "contention": noise.contention,
    "gpu_unused": build.gpu_unused,
    "cpu_offload": build.cpu_offload,
    "generic_build": build.generic_build,
    "swapping": hardware.swapping,
    "settings_differ": setup.settings_differ,
    "slowing_down": hardware.slowing_down,
    "stalls_often": noise.stalls_often,
    "busy_machine": noise.busy_machine,
    "timer_late": noise.timer_late,
    "context_shift": prompt.context_shift,
    "needle_missed": replies.needle_missed,
    "prefix_changed": cache.prefix_changed,
    "cache_missed": cache.cache_missed,
    "cached_prefill": prompt.cached_prefill,
    "model_loaded": noise.model_loaded,
    "did_not_cool": hardware.did_not_cool,
    "no_gauges": hardware.no_gauges,
    "template_differs": setup.template_differs,
    "stopped_at_window": prompt.stopped_at_window,
    "outlier": noise.outlier,
    "power_cap": hardware.power_cap,
    "outputs_differ": replies.outputs_differ,
    "not_repeatable": replies.not_repeatable,
    "reply_loops": replies.reply_loops,
}
_FOR_ONE_AT_A_TIME = ("slowing_down", "stalls_often", "outlier", "outputs_differ", "not_repeatable")
"""Requests that are sent together are expected to differ."""
_FOR_QUALITY = (
    "truncated",
    "rejected_too_long",
    "quality_damaged",
    "quality_shifted",
    "runs_elsewhere",
    "workload_too_long",
)
"""Nothing is timed there, and the sides are meant to differ."""
_FROM_TEXT = ("bad_tool_call", "prefix_changed", "cache_missed")


def request_findings(duel: Duel, run: Run) -> list[Finding]:
    """Those of one request of a watch, as if it were the only one."""
    if not (duel.watch and run.flags):
        return []
    only = duel.snapshot()
    only.runs, only.watch = [run], Watch(duel.watch.address)
    only.watch.settle(run)
    only.cache_losses = {}
    tally(only.cache_losses, run)
    return [finding for finding in findings(only) if finding.code in run.flags]


def text_findings(duel: Duel) -> tuple[Finding, ...]:
    """Those that a textless recording must bring along. They quote nothing."""
    duel = duel.snapshot()
    duel.private = True
    return tuple(finding for finding in findings(duel) if finding.code in _FROM_TEXT)


def _found(code: str, rule: Rule, duel: Duel) -> Iterable[Finding]:
    if duel.textless and code in _FROM_TEXT:
        return [finding for finding in (duel.ended.findings if duel.ended else ()) if finding.code == code]
    return rule(duel)


def rules_for(duel: Duel) -> dict[str, Rule]:
    if duel.quality:
        return {code: rule for code, rule in RULES.items() if code in _FOR_QUALITY}
    return rules_of(duel.watch, RULES) if duel.watch else RULES


def findings(duel: Duel) -> list[Finding]:
    """Each once for each side, warnings first."""
    found: dict[tuple[str, Side | None], Finding] = {}
    for code, rule in rules_for(duel).items():
        for part in duel.subject.parts:
            if part.at_once > 1 and code in _FOR_ONE_AT_A_TIME:
                continue
            for finding in _found(code, rule, part):
                if code == "settings_differ" and not finding.side and duel.point and duel.point.strategy == "explain":
                    # Its steps are the advice.
                    finding = replace(finding, advice="")
                if point := part.point:
                    # The finalists of a search for the best are meant to differ, and are one build.
                    finalists = point.strategy == "best" and len(part.sides) > 1
                    if finalists and (code == "generic_build" or (code == "settings_differ" and not finding.side)):
                        continue
                    if code not in ("generic_build", "runs_elsewhere"):
                        finding = replace(finding, summary=f"At {point.name}: {finding.summary}")
                found.setdefault((finding.code, finding.side), finding)
    return sorted(found.values(), key=lambda finding: finding.severity != "warning")
