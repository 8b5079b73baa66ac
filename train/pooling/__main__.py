"""`python -m flimfpga.train.pooling FILE` trains the pooling stage, and writes its parameters."""

import argparse
from pathlib import Path

import numpy as np
import torch

from flimfpga.train.pooling.examples import ImageExamples
from flimfpga.train.pooling.loop import fit
from flimfpga.train.pooling.network import PoolingNetwork


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m flimfpga.train.pooling")
    parser.add_argument("output", type=Path)
    parser.add_argument("--samples", type=int, default=6000)
    parser.add_argument("--steps", type=int, default=3500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    torch.set_num_threads(1)  # The tensors are too small to share, and the result then does not depend on the cores.
    torch.manual_seed(options.seed)
    rng, network = np.random.default_rng(options.seed), PoolingNetwork()
    fit(network, ImageExamples.draw(options.samples, rng), options.steps, rng)
    network.export().save(options.output)


if __name__ == "__main__":
    main()
