"""Reruns both papers' experiments and writes docs/papers.md with its figures.

It needs the `dev` extra, and the first run takes about 10 minutes of one core. Networks and slow fits stay in
flimfpga's cache folder as `papers-*`, by their settings. Delete them after changing the simulator or the training code.
"""

import argparse
import sys
from pathlib import Path

from flimfpga.common.errors import FlimError, InputError

_ROOT = Path(__file__).parents[2]
_MEASURED = _ROOT.parent / "shared" / "data" / "vf21-sdt"


def _run(options: argparse.Namespace) -> Path:
    if options.measured and not options.measured.is_dir():
        raise InputError(f"{options.measured} is not a folder; docs/papers.md says which files --measured needs")
    measured = options.measured or (_MEASURED if _MEASURED.is_dir() else None)
    if not measured:
        print("No measured images, so the SSIM test is left out; give them with --measured.", file=sys.stderr)
    from benchmarks.papers import page, sizes, study
    from flimfpga.train.loop import seeded

    folder = options.output or _ROOT / ("build/papers" if options.quick else "docs")
    with seeded(0):
        page.write(study.run(sizes.QUICK if options.quick else sizes.FULL, measured), folder)
    return folder / "papers.md"


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.papers", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a small version, written to build/papers")
    parser.add_argument("--measured", type=Path, metavar="DIR", help=".sdt images and their IRF, for the SSIM test")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="where to write papers.md and papers/")
    try:
        print(f"Wrote {_run(parser.parse_args())}")
    except FlimError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
