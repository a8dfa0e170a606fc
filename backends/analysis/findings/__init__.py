"""What spoils a comparison, or is worth knowing about one."""

from collections.abc import Callable, Iterable

from backends.analysis.duel import Duel
from backends.analysis.findings import (
    build,
    cache,
    ceiling,
    elsewhere,
    hardware,
    machine,
    noise,
    prompt,
    replies,
    setup,
    work,
)
from backends.model.observations import Finding

Rule = Callable[[Duel], Iterable[Finding]]


def _by_a_command(duel: Duel) -> Iterable[Finding]:
    """Holds the place of a finding that only one command can raise, with a rule of its own."""
    return ()


# By code, in the order of how much each matters.
RULES: dict[str, Rule] = {
    "truncated": prompt.truncated,
    "rejected_too_long": prompt.rejected_too_long,
    "quality_damaged": _by_a_command,
    "quality_shifted": _by_a_command,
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
    "vram_spill": machine.vram_spill,
    "slow_setting": setup.slow_setting,
    "generic_build": build.generic_build,
    "below_ceiling": ceiling.below_ceiling,
    "swapping": hardware.swapping,
    "memory_pressure": machine.memory_pressure,
    "low_power": machine.low_power,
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


def rules_for(duel: Duel) -> dict[str, Rule]:
    """The rules that apply to a timed duel of llmduel's own requests, by code."""
    return {code: rule for code, rule in RULES.items() if duel.at_once == 1 or code not in _FOR_ONE_AT_A_TIME}
