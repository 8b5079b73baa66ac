"""Prints, as Markdown, each feature's time and peak memory by image size, and the peers' beside them."""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.speed import features
from benchmarks.speed.measure import Cost

_WARM_UP_SIDE = 64


def _cell(cost: Cost | None) -> str:
    if cost is None:
        return ""
    time = f"{cost.seconds * 1000:.3g} ms" if cost.seconds < 0.9995 else f"{cost.seconds:,.1f} s"
    return f"{time}, {cost.megabytes:,.0f} MB"


def _print_sizes(costs: dict[str, dict[int, Cost]], sides: list[int]) -> None:
    *_, middle, large = sides[:1] + sides
    print(
        "| feature |", *(f"{side}² |" for side in sides), f"Mpx/s at {middle}² | time a pixel, {large}² ÷ {middle}² |"
    )
    print("|---" * (len(sides) + 3) + "|")
    for name, row in costs.items():
        each = {side: cost.seconds / side**2 for side, cost in row.items()}
        rate = f"{1e-6 / each[middle]:.3g}" if middle in each else ""
        growth = f"{each[large] / each[middle]:.2f}" if large in each and name != features.FLIMLIB else ""
        print(f"| {name} |", *(f"{_cell(row.get(side))} |" for side in sides), f"{rate} | {growth} |")
    pairs = [(features.MIXER, peer) for peer in (features.PHASORPY, features.FLIMLIB, features.ONE_PASS)]
    for ours, peer in *pairs, (features.DIM, features.FILTERED):
        if ours in costs:
            ratios = (f"{costs[peer][side].seconds / costs[ours][side].seconds:.3g} at {side}²" for side in sides)
            print(f"\nThe rate of '{ours}' over that of '{peer}': {', '.join(ratios)}.")


def main() -> None:
    groups = [*features.BY_SIZE, "commands"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[64, 512, 2048], choices=[64, 256, 512, 1024, 2048])
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    options = parser.parse_args()
    sides, costs = sorted(options.sides), defaultdict[str, dict[int, Cost]](dict)
    with tempfile.TemporaryDirectory() as scratch:
        for group in (group for name, group in features.BY_SIZE.items() if name in options.only):
            for side in [_WARM_UP_SIDE, *sides]:  # The first round may compile kernels, so it does not count.
                for name, cost in group(side, Path(scratch)):
                    print(f"{side}² {name}: {_cell(cost)}", file=sys.stderr)
                    costs[name] |= {side: cost} if side in sides else {}
        if costs:
            _print_sizes(costs, sides)
        if "commands" in options.only:
            print("\n| command | time, peak memory |\n|---|---|")
            for name, cost in features.commands(Path(scratch)):
                print(f"| {name} | {_cell(cost)} |", flush=True)


if __name__ == "__main__":
    main()
