"""Writes that either finish or leave nothing, and the cache of built artefacts."""

import atexit
import errno
import functools
import logging
import os
import platform
import secrets
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from flimfpga.common.errors import InputError, WriteError

_SCRATCH = ".flimfpga-"
_NO_LOCK = (OSError, NotImplementedError)  # It is held, or this file system has no locks.
_ABANDONED_S = 24 * 3600  # Another machine's lock may not show on a network drive, so its scratch is left this long.
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNNOTICED_S = 0.5  # A wait that is not worth a message.
_log = logging.getLogger(__name__)


@contextmanager
def _scratch_near(path: Path) -> Iterator[Path]:
    """An empty folder on the file system of `path`, so that moving out of it is a rename.

    It is made with ordinary permissions, which on Windows the files keep. It is locked while in use, so that a later
    run can tell, and remove, what a killed one has left.
    """
    import filelock

    places = [folder for folder in (path.absolute(), *path.absolute().parents) if folder.is_dir()]
    for place in places[:2]:
        _sweep(place)
    scratch = places[0] / f"{_own_prefix()}{secrets.token_hex(6)}"
    try:
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            scratch.mkdir()
            with suppress(*_NO_LOCK):
                stack.enter_context(filelock.FileLock(scratch / "lock", timeout=0))
            (scratch / "files").mkdir()
            yield scratch / "files"
    except OSError as error:
        # NumPy reports a full disk with no number, as "1000 requested and 10 written".
        full = error.errno in _FULL or (error.errno is None and str(error).endswith(" written"))
        if isinstance(error, WriteError) and scratch.name in str(error):  # of a write nested in this one
            raise WriteError(path, error.problem) from error
        if full:
            raise WriteError(path, f"{error.strerror or 'the disk is full'}; free some space") from error
        if scratch.name in str(error.filename):
            raise WriteError(path, f"{error.strerror}; check the name and its permissions") from error
        raise


def _own_prefix() -> str:
    return f"{_SCRATCH}{zlib.crc32(platform.node().encode()):08x}-"


def _sweep(folder: Path) -> None:
    """Remove the scratch folders of runs that were killed. `files` is made only once the lock is held."""
    import filelock

    with suppress(OSError):
        for files in list(folder.glob(f"{_SCRATCH}{'?' * 8}-{'?' * 12}/files")):
            with suppress(*_NO_LOCK):
                if files.parent.name.startswith(_own_prefix()) or time.time() - files.stat().st_mtime > _ABANDONED_S:
                    with filelock.FileLock(files.with_name("lock"), timeout=0):
                        pass
                    shutil.rmtree(files.parent)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a path to write. It replaces `path` only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    with _scratch_near(path) as scratch:
        yield scratch / path.name
        path.parent.mkdir(parents=True, exist_ok=True)
        (scratch / path.name).replace(path)


@contextmanager
def new_files(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to write in. Its files move into `folder` only if the block succeeds.

    Files of the same name are replaced; anything else in `folder` stays.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give the name of a folder")
    with _scratch_near(folder) as scratch:
        yield scratch
        try:
            _move_files(scratch, folder)
        except KeyboardInterrupt:  # Stopping here would leave old and new files mixed.
            _move_files(scratch, folder)
            raise


def _move_files(source: Path, folder: Path) -> None:
    for file in sorted(path for path in source.rglob("*") if not path.is_dir()):
        target = folder / file.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)


def cache_folder() -> Path:
    """Where compiled simulators, compiled kernels and trained models are kept. It is temporary if home is read-only."""
    import platformdirs

    with suppress(OSError):
        folder = platformdirs.user_cache_path("flimfpga", ensure_exists=True)
        tempfile.TemporaryFile(dir=folder).close()
        return folder
    return _temporary_cache()


@functools.cache
def _temporary_cache() -> Path:
    """Code is run from the cache, so a folder that somebody else made, or can write in, is not used."""
    if hasattr(os, "getuid"):
        with suppress(OSError):
            folder = Path(tempfile.gettempdir(), f"flimfpga-cache-{os.getuid()}")
            folder.mkdir(0o700, exist_ok=True)
            found = folder.lstat()
            if found.st_uid == os.getuid() and stat.filemode(found.st_mode) == "drwx------":
                return folder
    folder = Path(tempfile.mkdtemp(prefix="flimfpga-cache-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """The cache's folder `name`, which `build` fills unless an earlier call has finished doing so."""
    import filelock

    folder, lock = cache_folder() / name, filelock.FileLock(cache_folder() / f"{name}.lock")
    try:
        held = lock.acquire(timeout=_UNNOTICED_S)
    except filelock.Timeout:
        _log.info("Waiting for %s, which is already being built.", folder)
        held = lock.acquire()
    with held:
        if not (folder / ".finished").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / ".finished").touch()
    return folder
