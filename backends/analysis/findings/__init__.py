"""What spoils a comparison, or is worth knowing about one."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from backends.analysis.duel import Duel
from backends.analysis.findings import (
    build,
    cache,
    ceiling,
    differences,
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


class Code(NamedTuple):
    rule: Rule
    severity: Literal["warning", "note", "either"]
    meaning: str
    """When it is raised, in one sentence of Markdown, for the manual's reference."""


# In the order of how much each bears on a result: first what voids it, then what can change a speed several times over.
CODES: dict[str, Code] = {
    "truncated": Code(prompt.truncated, "warning", "A server read only part of the prompt, and did not say so."),
    "rejected_too_long": Code(
        prompt.rejected_too_long,
        "either",
        "A server refused the prompt as too long; in `llmduel context`, which tries that on purpose, it is a note.",
    ),
    "quality_damaged": Code(
        _by_a_command,
        "warning",
        "In `llmduel quality`, a side's mean KL divergence from A is 0.15 or more, its chat template or its endings "
        "are broken, or its replies are clearly worse.",
    ),
    "quality_shifted": Code(
        _by_a_command,
        "warning",
        "In `llmduel quality`, a side's mean KL divergence from A is 0.01 or more, as after a 4-bit quantisation.",
    ),
    "server_changed": Code(
        work.server_changed,
        "warning",
        "Between two runs, a side's engine, version, model, weights or a readable start-up setting changed.",
    ),
    "runs_elsewhere": Code(
        elsewhere.runs_elsewhere,
        "warning",
        "Ollama forwards a side's requests to another host, as it does for a cloud model.",
    ),
    "workload_too_long": Code(setup.workload_too_long, "warning", "The workload does not fit a side's context length."),
    "thermal_throttle": Code(
        hardware.thermal_throttle,
        "warning",
        "A GPU's driver gave heat as the reason for a lower clock (or a hardware slowdown at 85 °C or more), an AMD "
        "GPU reached a critical temperature, a Mac reported thermal pressure, or the CPU's throttle counters rose.",
    ),
    "contention": Code(noise.contention, "warning", "Two sides ran at once on one machine, and not on separate GPUs."),
    "drafts_repeated": Code(
        work.drafts_repeated,
        "warning",
        "Speculative decoding drafted from the server's own earlier replies, as a table of n-grams does once it has "
        "seen them.",
    ),
    "gpu_unused": Code(
        build.gpu_unused,
        "warning",
        "A server's log or API shows the whole model on the CPU of a machine with a GPU, and you did not ask for the "
        "CPU.",
    ),
    "cpu_offload": Code(
        build.cpu_offload,
        "warning",
        "Part of a model is on the CPU of a machine with a GPU, going by Ollama's `/api/ps` or by llama-server's "
        "flags and log.",
    ),
    "vram_spill": Code(
        machine.vram_spill,
        "warning",
        "In half of a side's readings, its discrete GPU was within 768 MiB or 5% of full while it held at least 1 GiB "
        "of shared memory, and at least 15% as much as its VRAM.",
    ),
    "swapping": Code(
        hardware.swapping, "warning", "Over 64 MiB of a server, and over a tenth of its RSS, was swapped out (Linux)."
    ),
    "slow_setting": Code(
        setup.slow_setting,
        "warning",
        "A duel's only side has a batch of 32 tokens or fewer, or works on the CPU with more threads than it may use, "
        "or with fewer than 8 and at most half of the cores.",
    ),
    "generic_build": Code(
        build.generic_build,
        "warning",
        "A server's log shows that it finds no GPU on a machine that has one, or that it was compiled without AVX, "
        "AVX2, FMA, F16C or Arm's dot product although this CPU has it (Linux) and may be used.",
    ),
    "memory_pressure": Code(
        machine.memory_pressure,
        "warning",
        "This machine was short of memory in half of four or more readings during the runs (Linux and macOS).",
    ),
    "busy_machine": Code(
        noise.busy_machine,
        "either",
        "Other processes took 20% of all cores in the median sample or 10% of an NVIDIA GPU's time, or a side's GPU "
        "was 20% busy before the first request; it is a note if the servers still had the cores that they need.",
    ),
    "low_power": Code(
        machine.low_power,
        "warning",
        "This machine was on battery or in low-power mode, or a discrete GPU that was 80% busy stayed under 40% of "
        "its highest clock (600 MHz if that is unknown) with neither heat nor a power limit as the cause.",
    ),
    "below_ceiling": Code(
        ceiling.below_ceiling,
        "either",
        "A side decodes at under 20% of what its memory's bandwidth allows, or under 15% if it uses the CPU; it is a "
        "note if the side has so few threads that they may explain it.",
    ),
    "setting_ignored": Code(
        setup.setting_ignored,
        "either",
        "A setting that you gave, `reasoning=false` or a part of a saved request was not applied; it is a note if the "
        "setting is only unconfirmed, and is not the one being swept.",
    ),
    "runaway_reply": Code(
        replies.runaway_reply,
        "warning",
        "A reply went on far past `max_tokens`, so llmduel closed the connection and the run has no total time.",
    ),
    "bad_tool_call": Code(
        replies.bad_tool_call,
        "warning",
        "A tool call names a tool that was not offered, has arguments that are not a JSON object or break the tool's "
        "schema, was cut off, or was left as text in the reply.",
    ),
    "unseen_output": Code(
        replies.unseen_output,
        "warning",
        "Output came in a field that llmduel does not read, or reasoning was counted and not sent.",
    ),
    "count_mismatch": Code(
        work.count_mismatch, "warning", "A server's token count of a reply is too low or too high for what it streamed."
    ),
    "tokens_differ": Code(
        work.tokens_differ,
        "warning",
        "A side's tokens are over 3% larger or smaller than A's, so its speed is judged by text.",
    ),
    "settings_differ": Code(
        differences.settings_differ,
        "either",
        "The sides differ in their weights as well as in their builds or settings; it is a note if only the weights "
        "or only the settings differ, or if a side does not take a setting.",
    ),
    "slowing_down": Code(
        hardware.slowing_down, "warning", "Over five or more runs, decode speed fell steadily by 10% or more."
    ),
    "stalls_often": Code(
        noise.stalls_often,
        "warning",
        "Of A and another side, one stalled in clearly more rounds (four against none, or more): it paused, decoded "
        "15% under its own upper quartile, or had a TTFT 50% and 50 ms over its lower quartile.",
    ),
    "timer_late": Code(
        noise.timer_late,
        "either",
        "llmduel's timing loop was over 25 ms late; it is a warning, and the round does not count, if a reply's first "
        "or last chunk was waiting meanwhile.",
    ),
    "context_shift": Code(
        prompt.context_shift,
        "warning",
        "The context filled up during the reply, and the server dropped the oldest tokens.",
    ),
    "needle_missed": Code(
        replies.needle_missed,
        "warning",
        "A reply lacks the code that was planted in the prompt, in the `needle` workload or a sweep over depth.",
    ),
    "prefix_changed": Code(
        cache.prefix_changed,
        "either",
        "In a watch or a conversation, a request changed text that the server had cached, so that it processed the "
        "rest again; it is a note if that took under 0.1 s a request.",
    ),
    "cache_missed": Code(
        cache.cache_missed,
        "either",
        "In a watch, a conversation or a sweep over depth, a request began as an earlier one did and the server "
        "processed that part again; it is a note if that took under 0.1 s a request.",
    ),
    "cached_prefill": Code(
        prompt.cached_prefill, "warning", "The prompt came from the server's cache where a new prompt was to be timed."
    ),
    "model_loaded": Code(
        noise.model_loaded,
        "either",
        "A measured run had to load the model; in a watch, it is a note if no request caused the load.",
    ),
    "did_not_cool": Code(
        hardware.did_not_cool,
        "either",
        "llmduel gave up waiting for a device to cool, or had no temperature to read; it is a warning if it gave up "
        "on `--cool-to`.",
    ),
    "no_gauges": Code(
        hardware.no_gauges, "note", "An exporter did not answer, or `--process` matched no process or several."
    ),
    "template_differs": Code(
        setup.template_differs,
        "note",
        "The sides' chat templates differ, and make a different number of tokens of one prompt.",
    ),
    "stopped_at_window": Code(prompt.stopped_at_window, "note", "A reply stopped because the context was full."),
    "outlier": Code(
        noise.outlier,
        "note",
        "A run is seven robust deviations from its side's median, and 20% off in decode speed or 50% and 50 ms in "
        "TTFT.",
    ),
    "power_cap": Code(hardware.power_cap, "note", "A GPU reached its power limit."),
    "outputs_differ": Code(replies.outputs_differ, "note", "A side's reply to a prompt differs from A's."),
    "not_repeatable": Code(
        replies.not_repeatable, "note", "At temperature 0, a side gave two different replies to one prompt."
    ),
    "reply_loops": Code(replies.reply_loops, "note", "A reply ends by repeating one passage."),
}
RULES: dict[str, Rule] = {name: code.rule for name, code in CODES.items()}
_FOR_ONE_AT_A_TIME = ("slowing_down", "stalls_often", "outlier", "outputs_differ", "not_repeatable")
"""Requests that are sent together are expected to differ."""


def rules_for(duel: Duel) -> dict[str, Rule]:
    """The rules that apply to a timed duel of llmduel's own requests, by code."""
    return {code: rule for code, rule in RULES.items() if duel.at_once == 1 or code not in _FOR_ONE_AT_A_TIME}
