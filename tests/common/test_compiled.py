import importlib
import os
import subprocess
import sys
from pathlib import Path

import flimfpga
from flimfpga import calibration, fixed, physics, pooling

KERNEL = """
import kernel_constants
from flimfpga.common.compiled import kernel

@kernel(kernel_constants)
def answer():
    return kernel_constants.ANSWER
"""
REPORT = """
import sys
print(answer(), answer.stats.cache_hits.total(), "numba.np.arraymath" in sys.modules)  # a part of the compiler
"""


def test_the_cache_follows_the_modules_that_a_kernel_is_built_from(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "kernel_user.py").write_text(KERNEL)
    for value, hits in (1, 0), (1, 1), (22, 0):
        (tmp_path / "kernel_constants.py").write_text(f"ANSWER = {value}")
        importlib.invalidate_caches()
        answer = importlib.import_module("kernel_user").answer
        assert (answer(), answer.stats.cache_hits.total()) == (value, hits)
        del sys.modules["kernel_user"], sys.modules["kernel_constants"]


def test_a_cache_that_names_a_class_which_has_gone_is_replaced(tmp_path):
    for name in "Old", "Renamed":
        (tmp_path / "kernel_user.py").write_text(
            "import collections\nfrom flimfpga.common.compiled import kernel\n"
            f"{name} = collections.namedtuple('{name}', 'x')\n"
            f"@kernel()\ndef first(given):\n    return given.x\nprint(first({name}(7)))\n"
        )
        assert subprocess.check_output([sys.executable, "-c", "import kernel_user"], cwd=tmp_path, text=True) == "7\n"


def test_kernels_load_without_the_compiler_even_where_folder_and_home_are_read_only(tmp_path):
    (tmp_path / "kernel_user.py").write_text(KERNEL + REPORT)
    (tmp_path / "kernel_constants.py").write_text("ANSWER = 7")
    for name in ("__pycache__", "home"):  # Files in the folders' places stop the superuser too.
        (tmp_path / name).touch()
    env = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_CACHE"))}
    env |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    for hits in (0, 1):
        printed = subprocess.check_output([sys.executable, "kernel_user.py"], cwd=tmp_path, env=env, text=True)
        assert printed == f"7 {hits} {not hits}\n"


def test_no_kernel_is_cached_but_through_the_decorator():
    packages = [Path(module.__file__).parent for module in (flimfpga, calibration, fixed, physics, pooling)]
    assert [
        file for folder in packages for file in folder.rglob("*.py") if "cache=True" in file.read_text("utf-8")
    ] == []
