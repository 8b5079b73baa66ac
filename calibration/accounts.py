"""Accounts of a sample in tiles: its fields, and the joint fit that goes with them. Each is refined from the other."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flimfpga.calibration.axis import Axis
from flimfpga.calibration.components import Answers, strong_components
from flimfpga.calibration.cube import RUN, evenly
from flimfpga.calibration.fields import PARAMETER_COST, Field, Tiling
from flimfpga.calibration.given import Given
from flimfpga.calibration.hot import meters
from flimfpga.calibration.irfs import Irfs
from flimfpga.calibration.joint import fit_jointly
from flimfpga.calibration.likelihood import GATE, SCATTER, SHIFT
from flimfpga.calibration.sample import Sample
from flimfpga.calibration.survey import Survey
from flimfpga.calibration.tiles import Departures, fit_tiles, without_hot
from flimfpga.calibration.whole import Whole

_TILE_COUNTS = 12_000  # give a tile's flat level to 1 % of its light, and its shift to a fifth of the pulse's width
LITTLE_JUMP = 0.15  # Of the pulse's edge. Shifts that differ so much widen it by at most 1 %.
_MOST_FINER = 4
_LEAST_SIDE = 4  # pixels
# The most tiles in a frame and in all: to look for fields, and to map those that were found.
_FIRST_TILES, _FINE_TILES = (64, 512), (4096, 4096)
_SAMPLE_COUNTS, _SAMPLE_PIXELS = 2e6, (8192, 1 << 19)
_WIDE_GATE = 0.2  # of the window. Only such a gate's own fall shows its width.
_RATHER_SCATTER = 1.3
_MISS = 1.2  # times the cost of noise alone
_HOPELESS = 4  # An account that starts at this many times the best one's cost is not followed up.


class Account(NamedTuple):
    """`irfs` have the departures of the shift and the gate."""

    away: Departures
    irfs: Irfs
    answers: Answers

    @property
    def has_fields(self) -> bool:
        return any(field.varies for field in (self.away.dark, self.away.shift, self.away.gate, self.away.scatter))

    @property
    def misses(self) -> bool:
        return self.away.cost > _MISS * self.away.expected_cost

    @property
    def scatter(self) -> float:
        return float(self.answers.best.instrument[0, SCATTER] + self.away.scatter.values.mean())

    @property
    def unresolved(self) -> bool:
        """Whether it needs a lifetime so short that it may be scatter."""
        return bool(strong_components(self.answers.best)[0].min() < self.answers.best.sums.limits_ns[0])


@dataclass(frozen=True, eq=False)
class Tiled:
    """A `sample` in tiles. `usual` is the same without its hot pixels."""

    given: Given
    whole: Whole
    tiling: Tiling
    sample: Sample
    usual: Sample
    fine: bool

    @classmethod
    def of(cls, given: Given, found: Survey, whole: Whole, axis: Axis, before: Account, *, fine: bool) -> "Tiled":
        cube, first, fits = found.cube, whole.fits, before.answers.best
        photons = max(float((first.mean - first.flat).sum() / first.sums.pixels.sum()), 1e-9)
        in_frame, in_all = _FINE_TILES if fine and len(whole.irfs) == 1 else _FIRST_TILES
        seen = photons * min(cube.frame_pixels, _SAMPLE_PIXELS[1] / cube.frames)
        # A shift of many edges shows in fewer photons, and needs more tiles to follow it.
        finer = np.clip(np.ptp(before.away.shift.values) / whole.irfs.edge_ns, 1, _MOST_FINER)
        tiles = max(seen / _TILE_COUNTS, min(finer * seen / _TILE_COUNTS, _FIRST_TILES[0]))
        tiling = Tiling.of(cube, min(tiles, in_frame, in_all / cube.frames), _LEAST_SIDE)
        wanted = max(_SAMPLE_COUNTS / photons, len(tiling) * max(2 * _TILE_COUNTS / photons, 4 * RUN))
        irfs, index = (
            before.irfs.refined(fits.instrument[0]),
            evenly(cube.pixels, int(np.clip(wanted, *_SAMPLE_PIXELS)), RUN),
        )
        sample = Sample.read(found, axis, irfs, index).or_nothing(found)
        usual = without_hot(sample, tiling, meters(axis, irfs, fits)) if len(sample) > 1 else sample
        return cls(given, whole, tiling, sample, usual, fine)

    def _joined(self, away: Departures, before: Account) -> Account:
        irfs = away.moved(self.whole.irfs)
        heeded = away
        # Pixels that were given too late a pulse would move every pixel's. Until the last fit they count all the same,
        # since tiles start from its components, and would take any that it lacks for a shift.
        if self.fine and away.shift.varies and away.shift.tiling is self.tiling:
            resolved = away.shift.resolved(LITTLE_JUMP * irfs.edge_ns).values
            heeded = dataclasses.replace(away, weight=Field(self.tiling, away.weight.values * resolved))
        answers = fit_jointly(self.usual, irfs, self.whole, before.answers.best, heeded, self.given)
        return Account(away, irfs, answers)

    def refine(self, account: Account, *free: int, **fields: Field) -> Account:
        """With the shift, the scatter or both `free` in each tile, and other `fields` in place of the account's."""
        given, whole, away = self.given, self.whole, dataclasses.replace(account.away, **fields)  # type: ignore[arg-type]
        if len(self.tiling) > 1:
            wide = given.irf is None and given.gated and whole.instrument[GATE] > _WIDE_GATE * given.timing.window_ns
            loose = {*free, GATE} if wide and SHIFT in free else set(free)
            away = fit_tiles(self.usual, self.tiling, whole.irfs, account.answers.best, away, loose)
        return self._joined(away, account)

    def shift_or_scatter(self, first: Account) -> Account:
        """What `first` took for a varying shift, or a very short lifetime, may be that, or scatter, or both."""
        best, none = self.refine(first, SHIFT), Field.constant(self.given.cube)
        scattering = self.refine(best, SCATTER, shift=none)
        if scattering.away.scatter.varies and scattering.away.cost < _HOPELESS * best.away.cost:
            others = [self.refine(scattering, SCATTER)]
            if self.given.irf is None:  # The tiles without scatter have shown a tail that the search may have missed.
                others.append(
                    self.refine(self._joined(dataclasses.replace(scattering.away, scatter=none), scattering), SHIFT)
                )
            best = min(best, *others, key=lambda account: account.away.cost)
        if self.given.irf is None:
            return best
        both = self.refine(best, SHIFT, SCATTER)
        # With a measured IRF, light that is too prompt to resolve is scatter, unless that fits far worse.
        rather = best.unresolved and both.scatter > best.scatter
        cost = best.away.cost * (_RATHER_SCATTER if rather else 1) - 2 * PARAMETER_COST - len(self.tiling)
        return both if both.away.cost < cost else best
