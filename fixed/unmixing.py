"""The pixel graph that tells the shares of known lifetimes, within a few percent of the Cramér-Rao bound.

The best weights depend on the shares themselves. So a first estimate, with the weights for equal shares, looks up how
much of a few residuals to add. The residuals are 0 for every mixture, and so add no bias.
"""

import numpy as np

from flimfpga.fixed import operations as ops
from flimfpga.fixed.formats import Format
from flimfpga.fixed.linear import FACTOR, SUM, LinearProgram, times, weighted_sums
from flimfpga.physics.mixture import Mixture, simplex

_RESIDUALS = 3
_INDEX_BITS = 8  # shared among the first estimates
_ANCHORS = 6  # steps along each share, at which the best weights are worked out for every IRF


def unmixing(mixture: Mixture, no_decay: np.ndarray) -> LinearProgram:
    """Its values are the share of the light of each lifetime but the first.

    Args:
        no_decay: (IRFs, windows), weights whose sum is above 0 for a pixel that is only flat light.
    """
    count, shapes = len(mixture.taus_ns), mixture.shapes
    typical = shapes[mixture.typical].mean(0)
    if count == 1:
        sums = weighted_sums(no_decay[:, None], typical)
        return sums.finish(sums.values)

    others, bits = count - 1, _INDEX_BITS // (count - 1)
    equal = np.full((1, count), 1 / count)
    first = mixture.weights(equal)[:, 0, 1:]
    # A residual is the same blend of the anchors' weights for every IRF, so that one table serves them all.
    anchors = (mixture.weights(simplex(count, _ANCHORS))[:, :, 1:] - first[:, None]).reshape(
        len(shapes), -1, shapes.shape[2]
    )
    noise = np.sqrt(typical.clip(0))
    blends = np.linalg.svd(anchors[mixture.typical] * noise, full_matrices=False)[0][:, :_RESIDUALS]
    residuals = blends.T @ anchors
    factors = _factors(mixture, simplex(count, (1 << bits) - 1), first[mixture.typical], residuals[mixture.typical])
    reach = np.abs(factors).max((0, 1)) + 1e-9

    weights = np.concatenate([first, residuals * reach[:, None], no_decay[:, None]], 1)
    sums = weighted_sums(weights, typical)
    add, estimates = sums.add, sums.part(0, others)
    scaled = add(ops.Dense(((1 << bits) - 1) * np.eye(others, dtype=int), 0, np.zeros(others, int)), estimates)
    steps = add(ops.Requantize(Format(bits, 0, signed=False)), scaled)
    joined = add(ops.Dense(1 << bits * np.arange(others)[::-1, None], 0, np.zeros(1, int)), steps)
    index = add(ops.Requantize(Format(_INDEX_BITS, 0, signed=False)), joined)
    tables = FACTOR.encode(factors / reach).reshape(len(factors), -1).T
    looked_up = add(ops.Concatenate(), *(add(ops.Table(entries, FACTOR), index) for entries in tables))
    refined = add(ops.Add(), estimates, times(add, looked_up, sums.part(others, others + _RESIDUALS)))
    last = sums.part(others + _RESIDUALS, others + _RESIDUALS + 1)
    return sums.finish(add(ops.Concatenate(), add(ops.Requantize(SUM), refined), last))


def _factors(mixture: Mixture, shares: np.ndarray, first: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(points, estimates, residuals): how much of each residual leaves each estimate the least variance at `shares`."""
    weighted = residuals * mixture.variance(shares, mixture.typical)[:, None]
    covariance = weighted @ residuals.T
    ridge = 1e-6 * np.trace(covariance, axis1=1, axis2=2)[:, None, None] + 1e-20
    return -np.linalg.solve(covariance + ridge * np.eye(len(residuals)), weighted @ first.T).swapaxes(1, 2)
