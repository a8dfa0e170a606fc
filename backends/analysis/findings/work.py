"""Findings on whether a side's speed is that of the work which the other sides did."""

from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.setups.server_change import server_change
from backends.analysis.speed import metrics
from backends.analysis.speed.pairing import pairs
from backends.analysis.speed.same_work import token_sizes
from backends.model.observations import Finding


def server_changed(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        if change := server_change(duel.measured(side)):
            message = (
                f"{side.upper()}'s {change.name} changed from {change.before} to {change.after} "
                f"in round {change.round}."
            )
            advice = "Run again, and do not change the server during the run."
            yield Finding("server_changed", side, "warning", message, advice, "Its figures are a mix of both.")


def count_mismatch(duel: Duel) -> Iterator[Finding]:
    for run in duel.measured():
        if not run.ok or run.unread or metrics.began_unseen(run):
            continue
        if metrics.undercounts(run):
            amiss = "too few"
        elif metrics.hides_tokens(run) and run.usage.output_tokens and not run.stream.call_chunks:
            amiss = "too many"
        else:
            continue
        message = (
            f"{run.side.upper()} counted {run.usage.output_tokens:,} tokens, which is {amiss} for the reply that it "
            f"streamed: {run.stream.chars[-1]:,} characters in {run.stream.chunks:,} chunks."
        )
        detail = "Its speed is counted in chunks." if metrics.decode_tps(run) else "That run has no decode speed."
        advice = "Turn reasoning off, or try another route with --api."
        yield Finding("count_mismatch", run.side, "warning", message, advice, detail)


def tokens_differ(duel: Duel) -> Iterator[Finding]:
    for side in duel.candidates:
        if sizes := token_sizes(pairs(duel, side)):
            message = (
                f"{side.upper()}'s tokens average {sizes.b:.2f} characters and A's {sizes.a:.2f}, so their tok/s "
                "cannot be compared."
            )
            advice = "Go by the verdict, which compares text per second."
            yield Finding("tokens_differ", side, "warning", message, advice)


def drafts_repeated(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        runs = [run for run in duel.measured(side) if run.ok]
        repeated = [run for run in runs if run.drafts_repeated]
        if not repeated:
            continue
        message = (
            f"{side.upper()}'s speculative decoding drafted from its own earlier replies in {len(repeated)} of "
            f"{len(runs)} runs, which a new prompt would not allow."
        )
        left_out = "Those runs are left out of its decode speed." if len(repeated) < len(runs) else ""
        advice = "Restart the server, and send each prompt once: --workload FILE, with ten prompts or more."
        yield Finding("drafts_repeated", side, "warning", message, advice, left_out)
