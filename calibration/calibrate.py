"""Calibration, once for an acquisition: all that the data say about the measurement, before any pixel is fitted.

survey → the whole sample's fit → each tile's fit → fields → the joint fit of all the tiles
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from flimfpga.calibration.accounts import Account, Tiled
from flimfpga.calibration.axis import Axis
from flimfpga.calibration.components import Answers
from flimfpga.calibration.given import Given
from flimfpga.calibration.joint import settled
from flimfpga.calibration.likelihood import DARK, SCATTER, SHARE, SHIFT
from flimfpga.calibration.measured_irf import Pulses, describe
from flimfpga.calibration.refusals import check_whole
from flimfpga.calibration.result import Calibration
from flimfpga.calibration.shared import Evidence, share
from flimfpga.calibration.survey import Survey, survey
from flimfpga.calibration.tiles import Departures
from flimfpga.calibration.whole import Whole, fit_whole
from flimfpga.fixed.windows import NO_WINDOW

_WINDOWS, _LONE_WINDOWS = 40, 160


def _axis(whole: Whole, lone: bool) -> Axis:
    live = dataclasses.replace(whole.fits.sums.axis, table=np.where(whole.live, whole.fits.sums.axis.table, NO_WINDOW))
    return live.informative(
        whole.irfs.refined(whole.instrument), whole.fits.taus_ns, _LONE_WINDOWS if lone else _WINDOWS
    )


class FirstLook(NamedTuple):
    """What the sum of a sample shows."""

    given: Given
    survey: Survey
    pulses: Pulses | None
    whole: Whole


def first_look(given: Given) -> FirstLook:
    """Raises NothingToFit for data without a decay, and InputError for data that are not what they are said to be."""
    found = survey(given)
    pulses = describe(given.irf, gated=given.gated) if given.irf else None
    look = FirstLook(given, found, pulses, fit_whole(given, found, pulses))
    check_whole(*look)
    return look


def calibrate(given: Given) -> Calibration:
    return refine(first_look(given))


def refine(look: FirstLook) -> Calibration:
    given, found, pulses, whole = look
    axis = _axis(whole, found.cube.pixels == 1)
    account = Account(Departures.none(found.cube), whole.irfs, Answers([whole.fits], [0]))
    tiles = Tiled.of(given, found, whole, axis, account, fine=False)
    account = tiles.refine(account, SHIFT)
    if len(tiles.tiling) > 1 and (account.away.shift.varies or account.unresolved or (given.irf and account.misses)):
        account = tiles.shift_or_scatter(account)
    if account.has_fields:
        tiles = Tiled.of(given, found, whole, axis, account, fine=True)
        account = tiles.refine(account, SCATTER if account.away.scatter.varies else SHIFT)

    evidence = Evidence(account.answers.best, float(whole.belief.sigma[SCATTER]))
    if common := given.lifetimes and share([evidence], given.lifetimes):
        account = account._replace(answers=Answers([evidence.settled(common)], [0]))

    away, (instrument, sigma) = account.away, settled(account.answers, dark_varies=account.away.dark.varies)
    return Calibration(
        given=given,
        survey=found,
        whole=whole,
        dye_ns=pulses.dye_ns if pulses else None,
        sample=tiles.sample,
        irfs=account.irfs.refined(instrument),
        dark=(away.dark + instrument[DARK]).at_least(whole.belief.low[DARK]),
        share=float(instrument[SHARE]),
        scatter=(away.scatter + instrument[SCATTER]).at_least(0),
        shift=away.shift + instrument[SHIFT],
        weight=away.weight,
        sigma=sigma,
        fits=account.answers.best,
        evidence=evidence,
        common=common,
    )
