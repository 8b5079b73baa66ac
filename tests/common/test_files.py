import errno
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from flimfpga.common import files
from flimfpga.common.errors import InputError, WriteError


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def write(folder, fail=False, **texts):
    with files.new_files(folder) as scratch:
        for name, text in texts.items():
            (scratch / name).write_text(text)
        if fail:
            raise InputError("no")


def test_a_failed_write_leaves_nothing_new(tmp_path):
    write(tmp_path / "old", a="1")
    for name in "old", "new":
        with pytest.raises(InputError):
            write(tmp_path / name, fail=True, a="2")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "old"]
    assert contents(tmp_path / "old") == {"a": "1"}


def test_other_files_in_the_folder_stay(tmp_path):
    write(tmp_path, a="1", notes="mine")
    write(tmp_path, a="2")
    assert contents(tmp_path) == {"a": "2", "notes": "mine"}


def test_an_interrupt_between_renames_does_not_mix_two_runs(tmp_path, monkeypatch):
    write(tmp_path, a="1", b="1")
    replace = Path.replace

    def interrupted(source, target):
        replace(source, target)
        if source.name == "a":
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, a="2", b="2")
    assert contents(tmp_path) == {"a": "2", "b": "2"}


def test_the_cache_builds_once_and_again_after_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "cache_folder", lambda: tmp_path)
    with pytest.raises(ZeroDivisionError):
        files.cached("x", lambda folder: (folder / "half").write_text("") / 0)
    for text in "first", "second":
        folder = files.cached("x", lambda folder, text=text: (folder / "whole").write_text(text))
    assert contents(folder) == {"whole": "first", ".finished": ""}


def test_a_later_run_removes_what_a_killed_one_left_but_not_a_live_ones(tmp_path):
    script = (
        "import os, pathlib, sys; from flimfpga.common.files import new_files\n"
        "with new_files(pathlib.Path(sys.argv[1])) as scratch: (scratch / 'half').touch(); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "out"], check=False)
    assert len(list(tmp_path.rglob("half"))) == 1
    (tmp_path / ".flimfpga-settings/files").mkdir(parents=True)
    with files.new_files(tmp_path / "live") as live:
        (live / "b").write_text("2")
        write(tmp_path / "out", a="1")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".flimfpga-settings", "live", "out"]
    assert contents(tmp_path / "live") == {"b": "2"}


@pytest.mark.parametrize(
    ("number", "remedy"), [(errno.ENOSPC, "free some space"), (errno.EACCES, "check the name and its permissions")]
)
def test_a_failed_write_names_the_users_path_even_from_a_nested_one(tmp_path, number, remedy):
    with pytest.raises(WriteError) as caught:
        with files.new_files(tmp_path / "out") as outer, files.new_file(outer / "a") as path:
            raise OSError(number, "no", str(path))
    assert str(caught.value) == f"{tmp_path / 'out'} cannot be written: no; {remedy}, or give another place"


def test_outputs_are_made_in_a_folder_with_ordinary_permissions(tmp_path):
    (tmp_path / "plain").mkdir()
    with files.new_files(tmp_path) as scratch:
        assert scratch.stat().st_mode == scratch.parent.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_waiting_for_another_build_is_announced(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(files, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(files, "_UNNOTICED_S", 0)
    other = filelock.FileLock(tmp_path / "x.lock", thread_local=False)
    other.acquire()
    monkeypatch.setattr(files._log, "filters", [lambda record: other.release() or True])
    with caplog.at_level("INFO"):
        files.cached("x", lambda folder: None)
    assert "already being built" in caplog.text


def test_a_temporary_cache_that_others_can_write_in_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(files.tempfile, "tempdir", str(tmp_path))
    usual = files._temporary_cache.__wrapped__()
    assert files._temporary_cache.__wrapped__() == usual
    usual.chmod(0o777)
    assert files._temporary_cache.__wrapped__() != usual
