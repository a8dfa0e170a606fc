"""A 95% interval for a mean that stays valid however often it is looked at.

It inverts the t-test martingale with a Gaussian mixture over effect sizes (Lai, 1976). It assumes
independent, roughly normal values, which the logarithms of paired ratios are. It is wider than a t interval.
"""

import math
import statistics
from collections.abc import Sequence

_ALPHA = 0.05
_MIXTURE_PRECISION = 0.25
"""Makes the interval narrowest for gaps of about two standard deviations: those that a few rounds can show."""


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
