"""Statistics that a few odd runs do not sway: an interval for a mean, outliers, and a steady slowdown.

The 95% interval stays valid however often it is looked at. It inverts the t-test martingale with a Gaussian mixture
over effect sizes (Lai, 1976). It assumes independent, roughly normal values, which the logarithms of paired ratios
are. It is wider than a t interval.
"""

import math
import statistics
from collections.abc import Sequence
from itertools import combinations, pairwise

MAD_TO_SD = 1.4826
_ALPHA = 0.05
_MIXTURE_PRECISION = 0.4
"""Makes the interval narrowest for gaps of one or two standard deviations: those that a few rounds can show."""
_STARTS_PRECISION, _PRIOR_STARTS = 0.1, 3
_FENCE_SD, _SMALL_SAMPLE_SD, _NEAREST_FENCE = 2, 36, 0.1
FEWEST_RUNS = 5
_LEAST_FALL = 0.10
_SURE_Z = 2.2
"""Mann-Kendall, one-sided, with the continuity correction: five runs reach it only by falling every time."""
_LONGEST_SERIES = 40
_OUTLIER_Z = 7


Interval = tuple[float, float]


def mean_interval(values: Sequence[float], comparisons: int = 1) -> Interval | None:
    """None with too few values: under four, or five for several comparisons, which share the 5% (Bonferroni)."""
    if len(values) < 2:
        return None
    return _around(values, mean_radius(len(values), variance(values), comparisons))


def starts_interval(
    means: Sequence[float], weights: Sequence[float], expected_sd: float, comparisons: int = 1
) -> Interval | None:
    """For the means of a few starts, which are too few to show their own spread.

    The expected spread counts as much as three starts would (an inverse-gamma prior), so two can show a large gap.
    Unequal weights cancel less of the starts' luck, and so widen the interval.
    """
    radius = starts_radius(len(means), variance(means), expected_sd, comparisons)
    if radius is None:
        return None
    radius *= math.sqrt(len(weights) * sum(weight**2 for weight in weights)) / sum(weights)
    mean = statistics.fmean(means, weights)
    return mean - radius, mean + radius


def variance(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    return statistics.fmean((value - mean) ** 2 for value in values)


def mean_radius(count: int, seen_variance: float, comparisons: int) -> float | None:
    return _radius(count, count * seen_variance, 0, _MIXTURE_PRECISION, comparisons)


def starts_radius(count: int, seen_variance: float, expected_sd: float, comparisons: int) -> float | None:
    squares = count * seen_variance + _PRIOR_STARTS * expected_sd**2
    return _radius(count, squares, _PRIOR_STARTS, _STARTS_PRECISION, comparisons)


def _radius(count: int, squares: float, prior_count: int, precision: float, comparisons: int) -> float | None:
    weight = count + precision
    level = (_ALPHA / comparisons) ** 2 * precision / weight
    share = (1 - level ** (1 / (count + prior_count))) * weight / count
    return math.sqrt(squares / count * share / (1 - share)) if share < 1 else None


def _around(values: Sequence[float], radius: float | None) -> Interval | None:
    mean = statistics.fmean(values)
    return None if radius is None else (mean - radius, mean + radius)


def widened(interval: Interval, sd: float, comparisons: int = 1) -> Interval:
    """The interval with room for a further error that was not measured, and has this standard deviation."""
    low, high = interval
    z = statistics.NormalDist().inv_cdf(1 - _ALPHA / comparisons / 2)
    middle, radius = (low + high) / 2, math.hypot((high - low) / 2, z * sd)
    return middle - radius, middle + radius


def difference_interval(old: Sequence[float], new: Sequence[float], comparisons: int = 1) -> Interval | None:
    """For new's mean less old's, from unpaired samples of any two sizes and spreads.

    The two half-widths add in quadrature (Banerjee, 1960), which covers at least 95% if each is no narrower than a t
    interval's. These are wider, which leaves room for samples that ended on a verdict.
    """
    first, second = mean_interval(old, comparisons), mean_interval(new, comparisons)
    if not (first and second):
        return None
    gap, radius = (sum(second) - sum(first)) / 2, math.hypot(first[1] - first[0], second[1] - second[0]) / 2
    return gap - radius, gap + radius


def beyond_fence(logs: Sequence[float]) -> list[int]:
    """Positions of the logarithms that lie far from their median, on either side.

    The fence is wide while there are few: their spread can be small by chance, and leaving out ordinary
    values would then make the interval too narrow.
    """
    middle = statistics.median(logs)
    spread = MAD_TO_SD * statistics.median(abs(value - middle) for value in logs)
    fence = max(_NEAREST_FENCE, (_FENCE_SD + _SMALL_SAMPLE_SD / len(logs)) * spread)
    return [place for place, value in enumerate(logs) if abs(value - middle) > fence]


def slowdown(rates: Sequence[float]) -> tuple[float, float] | None:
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


def only_steps_down(rates: Sequence[tuple[int, float]]) -> bool:
    """Whether rates, each given with its start, hold steady within starts, so that any fall is between them."""
    steps = [math.log(later / earlier) for (then, earlier), (now, later) in pairwise(rates) if then == now]
    was_restarted = len(steps) < len(rates) - 1
    return bool(steps) and was_restarted and sum(steps) > -_LEAST_FALL / 3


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
