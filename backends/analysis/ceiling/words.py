"""The phrases that the finding and the reports share."""

from backends.analysis.ceiling.limit import Ceiling
from backends.analysis.ceiling.shortfall import FewThreads


def share_text(share: float) -> str:
    return "<1%" if share < 0.005 else f"{share:.0%}"


def share_of_memory(limit: Ceiling) -> str:
    """`68% of what this RTX 3090's memory allows`, for a ceiling that has a share."""
    memory = f"this {limit.device}'s memory"
    if " and " in (limit.device or ""):
        memory = f"the memory of this {limit.device}"
    return f"{share_text(limit.share or 0)} of what {memory} allows"


def working(limit: Ceiling) -> str:
    """The sum behind a ceiling that is known, as a sentence."""
    size = limit.bytes_per_token or 0
    read = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
    allowed = f"{limit.tps:,.0f}" if (limit.tps or 0) >= 10 else f"{limit.tps:.1f}"
    return f"Each token reads {read}, so {limit.bandwidth_gbps:,.0f} GB/s allows {allowed} tok/s."


def on_few_threads(few: FewThreads) -> str:
    return f"It runs on {few.threads} of {few.cores} cores, which may be too few to draw all of that."
