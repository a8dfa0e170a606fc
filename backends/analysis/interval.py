"""A 95% interval for a mean that stays valid however often it is looked at, and that a few outliers do not sway.

It inverts the t-test martingale with a Gaussian mixture over effect sizes (Lai, 1976). It assumes
independent, roughly normal values, which the logarithms of paired ratios are. It is wider than a t interval.
"""

import math
import statistics
from collections.abc import Sequence

MAD_TO_SD = 1.4826
_ALPHA = 0.05
_MIXTURE_PRECISION = 0.4
"""Makes the interval narrowest for gaps of one or two standard deviations: those that a few rounds can show."""
_FENCE_SD, _SMALL_SAMPLE_SD, _NEAREST_FENCE = 2, 36, 0.1


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """None with too few values, which is under four."""
    n = len(values)
    if n < 2:
        return None
    weight = n + _MIXTURE_PRECISION
    share = (1 - (_ALPHA**2 * _MIXTURE_PRECISION / weight) ** (1 / n)) * weight / n
    if share >= 1:
        return None
    mean = statistics.fmean(values)
    radius = math.sqrt(statistics.fmean((value - mean) ** 2 for value in values)) * math.sqrt(share / (1 - share))
    return mean - radius, mean + radius


def beyond_fence(logs: Sequence[float]) -> list[int]:
    """Positions of the logarithms that lie far from their median, on either side.

    The fence is wide while there are few: their spread can be small by chance, and leaving out ordinary
    values would then make the interval too narrow.
    """
    middle = statistics.median(logs)
    spread = MAD_TO_SD * statistics.median(abs(value - middle) for value in logs)
    fence = max(_NEAREST_FENCE, (_FENCE_SD + _SMALL_SAMPLE_SD / len(logs)) * spread)
    return [place for place, value in enumerate(logs) if abs(value - middle) > fence]
