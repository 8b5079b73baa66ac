"""How a model did on simulated pixels."""

from dataclasses import dataclass

OUTPUTS = ("tau_amp", "tau_int", "tau1", "tau2", "fraction")


@dataclass(frozen=True, kw_only=True)
class ModelScore:
    """One output on one set of pixels. For lifetimes, errors are of the natural log, so 0.01 is 1 %.

    Attributes:
        tau_ns: The lifetime of a dye, or None for decays drawn from the instrument's prior.
        error: The RMS error, bias included. Flagged pixels count, with the value that the flag would hide.
        bayes_error: That of the posterior mean on the same pixels. Over the prior, it is the Bayes floor.
        cramer_rao: For a dye, the least standard deviation of an unbiased fit of one component.
        error_over_sigma: For tau_amp, the RMS of the error over the model's own sigma: 1 where that is honest.
        flagged: The share of the pixels that `fit` would leave without a value.
    """

    output: str
    photons: float
    tau_ns: float | None
    pixels: int
    bias: float
    error: float
    bayes_bias: float
    bayes_error: float
    cramer_rao: float
    error_over_sigma: float
    flagged: float
