"""Slides and outliers in a series of runs, by ranks and medians, which one odd run does not sway."""

import math
import statistics
from collections.abc import Sequence
from itertools import combinations

from backends.analysis.interval import MAD_TO_SD

FEWEST_RUNS = 5
_LEAST_FALL = 0.10
_SURE_Z = 2.2
"""Mann-Kendall, one-sided, with the continuity correction: five runs reach it only by falling every time."""
_LONGEST_SERIES = 40
_OUTLIER_Z = 7


def slide(rates: Sequence[float]) -> tuple[float, float] | None:
    """The rate at the start and at the end, where it has fallen steadily and stayed down."""
    if len(rates) < FEWEST_RUNS:
        return None
    step = math.ceil(len(rates) / _LONGEST_SERIES)
    series = [statistics.median(rates[at : at + step]) for at in range(0, len(rates), step)]
    start, end = statistics.fmean(series[:2]), statistics.median(series[-3:])
    # A slide that has levelled off shows best in the first part of the series.
    steady = any(_falls(series[:length]) for length in range(FEWEST_RUNS, len(series) + 1))
    return (
        (start, end)
        if steady and end <= start * (1 - _LEAST_FALL) and end <= min(series[:2]) * (1 - _LEAST_FALL / 2)
        else None
    )


def _falls(series: Sequence[float]) -> bool:
    n = len(series)
    score = sum((earlier > later) - (earlier < later) for earlier, later in combinations(series, 2))
    return (score - 1) / math.sqrt(n * (n - 1) * (2 * n + 5) / 18) >= _SURE_Z


def outliers(values: Sequence[float], least_share: float, least_gap: float = 0) -> list[int]:
    """Positions of values far from the median: by their modified z-score, and by enough to matter."""
    if len(values) < FEWEST_RUNS:
        return []
    middle = statistics.median(values)
    usual = MAD_TO_SD * statistics.median(abs(value - middle) for value in values)
    far = max(_OUTLIER_Z * usual, least_share * middle, least_gap)
    return [place for place, value in enumerate(values) if abs(value - middle) > far]
