"""NumPy's functions for small arrays, where its own take ten times longer to check their arguments than to work."""

import math

import numpy as np


def quantile(values: np.ndarray, share: float) -> float:
    """As `np.quantile` of all the values, which are numbers.

    >>> quantile(np.array([4, 1, 2]), 0.75)
    3.0
    """
    at = share * (values.size - 1)
    ordered, below = np.partition(values, math.ceil(at), None), math.floor(at)
    high = float(ordered[math.ceil(at)])
    return high if at == below else high + (below + 1 - at) * (float(ordered[: below + 1].max()) - high)


def median(values: np.ndarray) -> float:
    return quantile(values, 0.5)


def mean_and_deviation(values: np.ndarray) -> tuple[float, float]:
    away = values - (mean := float(values.sum()) / len(values))
    return mean, math.sqrt(away @ away / len(values))


def medians(rows: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    ordered, count = np.sort(rows), rows.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2


def geometric(first: float, last: float, count: int) -> np.ndarray:
    """As `np.geomspace`."""
    return first * (last / first) ** (np.arange(count) / (count - 1))


def moving_sum(curve: np.ndarray, reach: int) -> np.ndarray:
    """Of each value and `reach` more to each side, where the ends are repeated."""
    padded = curve.take(np.arange(-reach, len(curve) + reach), mode="clip")
    return np.convolve(padded, np.ones(2 * reach + 1), "valid")


def runs_of(chosen: np.ndarray) -> np.ndarray:
    """The start of each run of true values, and one past its end.

    >>> runs_of(np.array([True, True, False, True])).tolist()
    [[0, 2], [3, 4]]
    """
    padded = np.zeros(len(chosen) + 2, bool)
    padded[1:-1] = chosen
    return (padded[1:] != padded[:-1]).nonzero()[0].reshape(-1, 2)
