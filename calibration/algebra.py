"""Arithmetic for the searches' kernels: a logarithm, and the solution of their small, sparse equations."""

import math

import numpy as np

from flimfpga.common.compiled import BORROWS, FAST, kernel

SHARED = 7  # The last parameters, which any of the others may be coupled to. It decides only the speed.
_ONE_BITS, _ROOT_HALF_BITS = np.sqrt([1, 0.5]).view(np.uint64)
_MANTISSA, _LOG_2 = np.uint64(52), math.log(2)

_borrowing = kernel(**FAST, **BORROWS)


@kernel(inline="always")
def log(x: float) -> float:
    """Of a positive number, to nine digits. Unlike the library's, a loop of these is vectorised."""
    bits = np.float64(x).view(np.uint64)
    exponent = (bits + _ONE_BITS - _ROOT_HALF_BITS) >> _MANTISSA
    mantissa = np.uint64(bits + _ONE_BITS - (exponent << _MANTISSA)).view(np.float64)  # from √½ to √2
    octaves = np.float64(np.int32(exponent) - np.int32(1023))
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    return octaves * _LOG_2 + ratio * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9)))))


@_borrowing
def factorise(information: np.ndarray, free: np.ndarray, damping: float, out: np.ndarray) -> None:
    """L·D·Lᵀ of the lower triangle over the `free` parameters, with 1/D on the diagonal. Zeros cost nothing."""
    size = len(free)
    for i in range(size):
        for j in range(i + 1):
            out[i, j] = information[i, j] * (1 + damping * (i == j)) if free[i] and free[j] else 0.0
    for pivot in range(size):
        if free[pivot]:
            inverse = out[pivot, pivot] = 1 / max(out[pivot, pivot], 1e-12 * information[pivot, pivot])
            # The rows that this pivot touches lie just below it and at the end, with a gap between them.
            near = far = max(size - SHARED, pivot + 1)
            while near > pivot + 1 and not out[near - 1, pivot]:
                near -= 1
            for counted in range(size - 1 - (far - near), pivot, -1):
                i = counted if counted < near else counted + far - near
                if out[i, pivot]:
                    factor = out[i, pivot] * inverse
                    for j in range(pivot + 1, min(i + 1, near)):
                        out[i, j] -= factor * out[j, pivot]
                    for j in range(far, i + 1):
                        out[i, j] -= factor * out[j, pivot]
                    out[i, pivot] = factor


@_borrowing
def substitute(factors: np.ndarray, vector: np.ndarray) -> None:
    """Multiply `vector` in place by the inverse of what `factorise` was given."""
    for i in range(len(vector)):
        total = vector[i]
        for j in range(i):
            total -= factors[i, j] * vector[j]
        vector[i] = total
    for i in range(len(vector)):
        vector[i] *= factors[i, i]
    for i in range(len(vector) - 1, 0, -1):
        known = vector[i]
        for j in range(i if known else 0):
            vector[j] -= factors[i, j] * known


@_borrowing
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for k in range(len(source)):  # Numba's own slice assignment is slow to compile, and to run.
        target[k] = source[k]
