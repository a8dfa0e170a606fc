"""Refuses a duel as soon as it is plain that a figure which `--on` names cannot be measured."""

from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.analysis.speed.figures import ENERGY, MEMORY, PREFILL
from backends.duel.plan import PREFILL_TOKENS, Plan
from backends.model.errors import UsageError
from backends.model.reasons import NoEnergyCause, missing_text


def too_short_for_prefill(tokens: str) -> UsageError:
    return UsageError(
        f"Prefill needs a prompt of at least {metrics.MIN_PREFILL_TOKENS} tokens, and this one has {tokens}.",
        f"Use --workload {PREFILL_TOKENS}, or --on ttft.",
    )


def refuse_unmeasurable(plan: Plan, duel: Duel) -> None:
    """Goes by each side's latest run. A warm-up shows what the sensors can read, and a round also shows the prompt."""
    if not plan.insists or plan.rounds == 1:
        return
    for side in duel.sides:
        if not ((run := duel.latest(side)) and run.ok):
            continue
        shows_the_prompt = run.started.purpose == "measured" and len(plan.prompts) <= 1
        if PREFILL in plan.on and shows_the_prompt:
            _refuse_prefill(run)
        if MEMORY in plan.on:
            _refuse_memory(run)
        if ENERGY in plan.on:
            _refuse_energy(run, shows_the_prompt)


def _refuse_prefill(run: Run) -> None:
    read = run.usage.prompt_tokens
    if read is None:
        raise UsageError(
            f"Side {run.side.upper()} does not count the prompt, so it has no prefill speed.", "Use --on ttft."
        )
    if (fresh := read - (run.usage.cached_tokens or 0)) < metrics.MIN_PREFILL_TOKENS and not metrics.cache_hit(run):
        raise too_short_for_prefill(f"{fresh:,}")


def _refuse_memory(run: Run) -> None:
    seen = run.peaks.location
    if seen and metrics.memory_bytes(run) is None:
        what, missing = ("VRAM", seen.vram_missing) if run.peaks.rss_bytes else ("RSS", seen.rss_missing)
        raise UsageError(
            f"--on memory needs {run.side.upper()}'s {what}, which cannot be read ({missing_text(missing)}).",
            "`llmduel doctor` says what would help.",
        )


def _refuse_energy(run: Run, shows_the_prompt: bool) -> None:
    cause, name = metrics.gpu_use(run).no_energy, run.side.upper()
    if cause in (NoEnergyCause.NO_GPU, NoEnergyCause.NOT_REPORTED, NoEnergyCause.GPU_UNKNOWN):
        raise UsageError(
            f"--on energy needs the power of {name}'s GPU, which cannot be read ({cause.words}).",
            "`llmduel doctor` lists the sensors.",
        )
    if cause is NoEnergyCause.TOO_SHORT and shows_the_prompt:
        seconds = run.stream.last_t - run.stream.first_t
        raise UsageError(
            f"Energy needs a reply of a few seconds, and {name}'s took {seconds:.1f} s.",
            "Ask for a longer reply, and raise --max-tokens.",
        )
