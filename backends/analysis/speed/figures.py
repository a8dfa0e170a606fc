"""Every figure, once. Verdicts, `--on`, tables, the screen, CSV and JSON all go through `FIGURES`."""

from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.analysis.speed.figure import (
    Figure,
    Footing,
    Group,
    JudgedFigure,
    Read,
    Shown,
    Unit,
    at_peak_rss,
    highest,
    lowest,
    total,
)
from backends.analysis.speed.unfair import Unfair


def _peak(key: str, title: str, meaning: str, read: Read, shown: Shown = Shown.ALWAYS) -> Figure:
    return Figure(
        key=key,
        title=title,
        meaning=meaning,
        unit=Unit.BYTES,
        of=read,
        over_runs=highest,
        of_every_run=True,
        group=Group.MEMORY,
        shown=shown,
    )


DECODE = JudgedFigure(
    key="decode_tps",
    on="decode",
    title="decode speed",
    meaning="The tokens after the first chunk, over the time from the first chunk to the last.",
    unit=Unit.TOKENS_PER_S,
    of=metrics.decode_tps,
    counts_tokens=True,
    higher_is_better=True,
    voided_by=(Unfair.NO_TOKEN_COUNT, Unfair.CONTEXT_SHIFT, Unfair.DRAFTS_REPEATED),
    footing=Footing.REPLY_TEXT,
)
TTFT = JudgedFigure(
    key="ttft_ms",
    on="ttft",
    title="TTFT",
    meaning="The time from writing the request to the first text, reasoning or tool call.",
    unit=Unit.MS,
    of=metrics.ttft_ms,
    voided_by=(Unfair.CACHE_HIT, Unfair.HELD_CALL),
    noticeable=20,
)
PREFILL = JudgedFigure(
    key="prefill_tps",
    on="prefill",
    title="prefill speed",
    meaning=f"The prompt's uncached tokens over the TTFT, where there are at least {metrics.MIN_PREFILL_TOKENS}.",
    unit=Unit.TOKENS_PER_S,
    of=metrics.prefill_tps,
    higher_is_better=True,
    voided_by=(Unfair.CACHE_HIT,),
    footing=Footing.PROMPT_TEXT,
)
TOTAL = JudgedFigure(
    key="total_ms",
    on="total",
    title="total time",
    meaning="The time from writing the request to the end of the reply.",
    unit=Unit.MS,
    of=metrics.total_ms,
    voided_by=(Unfair.CONTEXT_SHIFT, Unfair.CACHE_HIT, Unfair.REPLY_LENGTHS, Unfair.DRAFTS_REPEATED),
    noticeable=50,
)
OUTPUT_TOKENS = Figure(
    key="output_tokens",
    title="reply tokens",
    meaning="The length of the reply.",
    unit=Unit.COUNT,
    of=lambda run: metrics.output_tokens(run) or None,
    counts_tokens=True,
    group=Group.REPLIES,
    shown=Shown.IF_UNEQUAL,
)
LOAD = JudgedFigure(
    key="cold_start_ms",
    on="load",
    title="load time",
    meaning="The time from nothing loaded to a first token, for a load just before the run. It leaves out a side's "
    "first load, which a summary gives only where there was no other.",
    unit=Unit.MS,
    of=lambda run: run.load_ms,
    of_every_run=True,
    group=Group.LOAD,
    voided_by=(Unfair.SERVER_START,),
    between_starts=0.12,
    noticeable=500,
)
FIRST_LOAD = Figure(
    key="first_load_ms",
    title="first load, once",
    meaning="The same for the side's first load, which may have read the model from disk.",
    unit=Unit.MS,
    of=lambda run: run.first_load_ms,
    of_every_run=True,
    group=Group.LOAD,
)
MEMORY = JudgedFigure(
    key="memory_bytes",
    on="memory",
    title="memory use",
    meaning="The peaks of RSS and VRAM together. It is not known for a side on a GPU whose VRAM cannot be read.",
    unit=Unit.BYTES,
    of=metrics.memory_bytes,
    group=Group.MEMORY,
    verb="uses",
    better="less",
    worse="more",
    voided_by=(Unfair.CACHE_HIT,),
    noticeable=64 * 2**20,
    # Two copies of one server can be several per cent apart.
    unasked_tolerance=0.1,
)
PEAK_VRAM = _peak("peak_vram_bytes", "peak VRAM", "The peak of the server's VRAM.", lambda run: run.peaks.vram_bytes)
PEAK_RSS = _peak("peak_rss_bytes", "peak RSS", "The peak of the server's RSS.", lambda run: run.peaks.rss_bytes)
ENERGY = JudgedFigure(
    key="energy_per_token_j",
    on="energy",
    title="energy",
    meaning="The power of the side's whole GPUs while it decoded, over its decode speed.",
    unit=Unit.JOULES_PER_TOKEN,
    of=lambda run: metrics.gpu_use(run).energy_per_token_j,
    counts_tokens=True,
    group=Group.POWER,
    verb="uses",
    better="less",
    worse="more",
    voided_by=(Unfair.NO_TOKEN_COUNT, Unfair.CONTEXT_SHIFT, Unfair.DRAFTS_REPEATED, Unfair.OTHER_DEVICES),
    footing=Footing.PER_REPLY_TEXT,
)


def _acceptance_of_all(read: Read, runs: list[Run]) -> float | None:
    """that of all the runs' drafts together"""
    return metrics.draft_acceptance(*([run for run in runs if not run.drafts_repeated] or runs))


def _server_time(key: str, title: str, meaning: str, read: Read) -> Figure:
    return Figure(
        key=key,
        title=f"server's {title}",
        meaning=meaning,
        unit=Unit.MS,
        of=lambda run: read(run) if run.timed else None,
        group=Group.SERVER,
        shown=Shown.IN_DETAIL,
    )


def _part_of_rss(key: str, title: str, meaning: str, read: Read) -> Figure:
    return Figure(
        key=key,
        title=title,
        meaning=meaning,
        unit=Unit.BYTES,
        of=read,
        over_runs=at_peak_rss,
        of_every_run=True,
        group=Group.MEMORY,
        shown=Shown.IN_DETAIL,
        minor=True,
    )


def _sensor(key: str, meaning: str, unit: Unit, read: Read) -> Figure:
    """A reading that the heat chart shows in place of a table."""
    over_runs = lowest if unit is Unit.MHZ else highest
    return Figure(key=key, title=key, meaning=meaning, unit=unit, of=read, over_runs=over_runs, shown=Shown.NEVER)


FIGURES: list[Figure] = [
    DECODE,
    TTFT,
    PREFILL,
    TOTAL,
    OUTPUT_TOKENS,
    Figure(
        key="draft_acceptance",
        title="drafts accepted",
        meaning="The share of speculative decoding's draft tokens that was accepted, from 0 to 1.",
        unit=Unit.SHARE,
        of=metrics.draft_acceptance,
        over_runs=_acceptance_of_all,
        group=Group.REPLIES,
    ),
    Figure(
        key="stalls",
        title="stalls",
        meaning="How many gaps between chunks were long, and out of step with the rest.",
        unit=Unit.COUNT,
        of=lambda run: metrics.stalls(run) if run.timed and run.stream.gaps_s else None,
        over_runs=total,
        group=Group.REPLIES,
        shown=Shown.IF_ANY,
    ),
    Figure(
        key="longest_gap_ms",
        title="longest gap",
        meaning="The longest gap between two chunks.",
        unit=Unit.MS,
        of=metrics.longest_gap_ms,
        over_runs=highest,
        group=Group.REPLIES,
        shown=Shown.WITH_THE_ROW_ABOVE,
        minor=True,
    ),
    _server_time("server_prefill_ms", "prefill", "The server's own prefill time.", lambda run: run.usage.prefill_ms),
    _server_time("server_decode_ms", "decode", "The server's own decoding time.", lambda run: run.usage.decode_ms),
    _server_time("overhead_ms", "overhead", "The part of the total time that is in neither.", metrics.overhead_ms),
    LOAD,
    FIRST_LOAD,
    MEMORY,
    PEAK_VRAM,
    _peak(
        "peak_shared_gpu_bytes",
        "peak shared GPU memory",
        "The peak of the machine's memory that the server held through a GPU.",
        lambda run: run.peaks.shared_gpu_bytes,
        Shown.IN_DETAIL,
    ),
    _peak(
        "peak_footprint_bytes",
        "peak footprint",
        "The peak of what macOS charged the server for.",
        lambda run: run.peaks.footprint_bytes,
    ),
    PEAK_RSS,
    _part_of_rss(
        "peak_rss_anonymous_bytes",
        "anonymous",
        "The part of that RSS which is the process's own.",
        lambda run: run.peaks.rss_anonymous_bytes,
    ),
    _part_of_rss(
        "peak_rss_file_bytes",
        "file-backed",
        "The part that is mapped from files, or shared.",
        lambda run: run.peaks.rss_file_bytes,
    ),
    Figure(
        key="gpu_utilisation_percent",
        title="whole-GPU util.",
        meaning="The utilisation of the side's whole GPUs while it decoded.",
        unit=Unit.PERCENT,
        of=lambda run: metrics.gpu_use(run).utilisation_percent,
        group=Group.POWER,
    ),
    Figure(
        key="gpu_power_w",
        title="power",
        meaning="Their power while it decoded.",
        unit=Unit.WATTS,
        of=lambda run: metrics.gpu_use(run).power_w,
        group=Group.POWER,
    ),
    ENERGY,
    _sensor("gpu_temp_max_c", "The GPUs' highest temperature.", Unit.CELSIUS, lambda run: run.peaks.gpu_temp_c),
    _sensor("gpu_hotspot_max_c", "That of their hotspot.", Unit.CELSIUS, lambda run: run.peaks.hotspot_c),
    _sensor("gpu_memory_temp_max_c", "That of their memory.", Unit.CELSIUS, lambda run: run.peaks.memory_temp_c),
    _sensor("gpu_clock_min_mhz", "Their lowest clock at work.", Unit.MHZ, lambda run: run.peaks.lowest_clock_mhz),
    _sensor("cpu_temp_max_c", "The CPU's highest temperature.", Unit.CELSIUS, lambda run: run.peaks.cpu_temp_c),
]
"""In the order of a table's rows."""


def judged_figures() -> list[JudgedFigure]:
    return [figure for figure in FIGURES if isinstance(figure, JudgedFigure)]


def figure_on(name: str) -> JudgedFigure:
    """The figure that `--on` calls so. Raises KeyError if there is none, as the name may come from a file."""
    return {figure.on: figure for figure in judged_figures()}[name]
