"""Every experiment, run in turn."""

from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from benchmarks.papers import compact, erbas, methods, thinning, wang
from benchmarks.papers.acquisition import MethodScore
from benchmarks.papers.convergence import Convergence, assess
from benchmarks.papers.networks import fixed_multiply_adds
from benchmarks.papers.setups import ERBAS, FLAT, STEADY, WANG
from benchmarks.papers.sizes import Sizes
from flimfpga.fixed.model_file import load_model

LADDERS = {"No jitter": STEADY, "0 to 3 gates of jitter": ERBAS}
_NOT_ON_TUMOURS = erbas.FOR_JITTER, erbas.FLAT_FLINET, erbas.WITHOUT_OFFSET, "Centre of mass", "Phasor"


@dataclass(frozen=True, kw_only=True, eq=False)
class Study:
    """Results are by the name of a test, then of a method. `thinned` is empty without measured images.

    Attributes:
        networks: One for each seed.
        multiply_adds: Of the shipped TCSPC Mixer.
        plain_ladders: The jittered ladder under plain attention, for each seed.
    """

    sizes: Sizes
    networks: dict[str, list[Convergence]]
    multiply_adds: int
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
        multiply_adds=fixed_multiply_adds(load_model(wang.SHIPPED)),
        tests={
            test.name: wang.run(test, tcspc, sizes) for test in tqdm(wang.TESTS, "tests", disable=None, leave=False)
        },
        ladders={title: erbas.ladder(setup, gated, sizes) for title, setup in LADDERS.items()},
        plain_ladders=list(erbas.ladder(ERBAS, plain, sizes).values()),
        tumours=erbas.tumours({name: gated[name] for name in gated if name not in _NOT_ON_TUMOURS}, sizes),
        bit_widths=compact.bit_widths(sizes),
    )
