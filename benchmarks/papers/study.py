"""Every experiment, run in turn."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

import flimfpga
from benchmarks.papers import compact, erbas, methods, thinning, wang
from benchmarks.papers.acquisition import MethodScore
from benchmarks.papers.convergence import Convergence, assess
from benchmarks.papers.networks import fixed_multiply_adds
from benchmarks.papers.setups import ERBAS, FLAT, STEADY, WANG
from benchmarks.papers.sizes import Sizes
from flimfpga.fixed.model_file import load_model
from flimfpga.physics.phantom import Phantom

LADDERS = {"No jitter": STEADY, "0 to 3 gates of jitter": ERBAS}
TIMED_SHAPES = {wang.SHIPPED: (256, 256), erbas.SHIPPED[0]: (260, 348)}  # The second has the paper's 90,480 pixels.
_NOT_ON_TUMOURS = erbas.FOR_JITTER, erbas.FLAT_FLINET, erbas.WITHOUT_OFFSET, "Centre of mass", "Phasor"


@dataclass(frozen=True, kw_only=True, eq=False)
class Study:
    """Results are by the name of a test, then of a method. `thinned` is empty without measured images.

    Attributes:
        networks: One for each seed.
        multiply_adds: Of the shipped models, by name.
        seconds: The CPU time of `fit` on an image of `TIMED_SHAPES`, by the name of a shipped model.
        plain_ladders: The jittered ladder under plain attention, for each seed.
    """

    sizes: Sizes
    networks: dict[str, list[Convergence]]
    multiply_adds: dict[str, int]
    seconds: dict[str, float]
    tests: dict[str, dict[str, MethodScore]]
    thinned: dict[str, dict[str, thinning.Thinned]]
    ladders: dict[str, dict[str, MethodScore]]
    plain_ladders: list[MethodScore]
    tumours: erbas.Tumours
    bit_widths: compact.BitWidths

    @property
    def contests(self) -> dict[str, dict[str, MethodScore]]:
        """All the tests of Wang et al., the measured ones included."""
        return self.tests | {
            f"Measured, {title.lower()} of the photons": {name: maps.score for name, maps in by_method.items()}
            for title, by_method in self.thinned.items()
        }


def _seconds(name: str) -> float:
    instrument, shape = load_model(name).instrument, TIMED_SHAPES[name]
    phantom, tiled = Phantom(instrument, (64, 64)), np.ix_(*(np.arange(side) % 64 for side in shape))
    words, irf = phantom.record()[tiled], phantom.irf()
    irf, start = irf if irf.ndim == 1 else irf[tiled], time.process_time()
    flimfpga.fit(words, irf=irf, instrument=instrument, model=name, method="network")
    return time.process_time() - start


def run(sizes: Sizes, measured: Path | None) -> Study:
    tcspc_networks, gated_networks = wang.train_networks(sizes), erbas.train_networks(sizes)
    tcspc, gated = wang.competitors(tcspc_networks), erbas.competitors(gated_networks, sizes)
    trainings = [
        *(([trained], WANG) for trained in tcspc_networks),
        (gated_networks.differential, ERBAS),
        (gated_networks.plain, ERBAS),
        ([gated_networks.flinet], ERBAS),
        ([gated_networks.flat_flinet], FLAT),
    ]
    plain = {str(seed): methods.network(trained) for seed, trained in enumerate(gated_networks.plain)}
    return Study(
        sizes=sizes,
        thinned=thinning.run(measured, tcspc, sizes) if measured else {},
        networks={seeds[0].name: [assess(trained, setup, sizes) for trained in seeds] for seeds, setup in trainings},
        multiply_adds={name: fixed_multiply_adds(load_model(name)) for name in (wang.SHIPPED, *erbas.SHIPPED)},
        tests={
            test.name: wang.run(test, tcspc, sizes) for test in tqdm(wang.TESTS, "tests", disable=None, leave=False)
        },
        ladders={title: erbas.ladder(setup, gated, sizes) for title, setup in LADDERS.items()},
        plain_ladders=list(erbas.ladder(ERBAS, plain, sizes).values()),
        tumours=erbas.tumours({name: gated[name] for name in gated if name not in _NOT_ON_TUMOURS}, sizes),
        bit_widths=compact.bit_widths(sizes),
        seconds={name: _seconds(name) for name in TIMED_SHAPES},  # Last, when every kernel is loaded.
    )
