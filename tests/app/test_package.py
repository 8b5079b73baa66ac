import ast
import importlib
import subprocess
import sys
from pathlib import Path

import flimfpga


def test_type_checkers_are_shown_the_names_that_the_package_gives():
    imports = [
        node for node in ast.walk(ast.parse(Path(flimfpga.__file__).read_text())) if type(node) is ast.ImportFrom
    ]
    shown = {name.asname: node.module for node in imports for name in node.names if name.asname}
    assert sorted(shown) == dir(flimfpga)
    assert all(getattr(flimfpga, name) is getattr(importlib.import_module(home), name) for name, home in shown.items())


def test_saved_maps_are_opened_without_importing_the_compiler():
    program = "import sys, flimfpga.analysis.results.maps; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
