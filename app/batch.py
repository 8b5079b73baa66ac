"""Many files with one recipe. Each gets a folder, so a stopped batch resumes and a bad file costs only itself."""

import dataclasses
import functools
import glob
import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flimfpga.analysis.files import outputs
from flimfpga.analysis.files.conditions import Assignment, read_conditions
from flimfpga.analysis.files.ownership import check_replaceable, own_files, read_record
from flimfpga.analysis.files.readers.formats import measurements
from flimfpga.analysis.pictures.maps import colour_ranges
from flimfpga.analysis.results import batch as report
from flimfpga.analysis.results.batch import FileOutcome
from flimfpga.analysis.results.maps import picture_style, save
from flimfpga.common.errors import FlimError, InputError
from flimfpga.common.progress import Progress, counted
from flimfpga.file_fit import NAME, STYLE, Recipe, short_name

if TYPE_CHECKING:
    from flimfpga.calibration.shared import Evidence

Paths = str | Path | Iterable[str | Path]
_OWN_NAMES = (*report.TABLES, *report.REPORT)
_PINNED = ("channel", "block", "dataset")  # "the brightest" must not change from file to file
_OUTDATED = ".outdated"
_log = logging.getLogger(__name__)


def fit_files(
    paths: Paths,
    output: str | Path,
    *,
    redo: bool = False,
    conditions: str | Path | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> list[FileOutcome]:
    """Fit each file, or each file of each folder, into its own folder under `output`.

    `output` also gets batch.csv, with each file's status, regions.csv, with every file's regions, and a report on them
    all. A file whose inputs and options have not changed since its last fit is kept, unless `redo` is set. A file that
    fails is recorded and does not raise.

    Args:
        conditions: A table with the columns `file`, and `condition` or `time_s` or both.
        progress: Called with the steps done and their number, in place of a progress bar.
        options: Those of the `fit` command, with underscores. In the paths `irf`, `background` and `roi`, {name}
            stands for each data file's name without its suffix.
    """
    given = picture_style(**{name: options.pop(name, None) for name in STYLE})
    recipe, output = Recipe(options), Path(output)
    found = find_data(paths, recipe, conditions)
    if (output / "maps.npz").exists():
        raise InputError(f"{output} holds the results of a single file; give the batch another folder")
    for role, path in recipe.companions(Path(NAME)).items():
        if NAME not in str(path) and not path.exists():
            raise InputError(f"{path}, the {role} file, does not exist")
    check_replaceable(output, _OWN_NAMES)
    assigned, names = read_conditions(Path(conditions), found) if conditions else ([Assignment()] * len(found), [""])
    outcomes = [
        FileOutcome(path, output / name, condition=assignment.condition, time_s=assignment.time_s)
        for path, name, assignment in zip(found, _folder_names(found), assigned, strict=True)
    ]
    with counted(2 * len(outcomes), progress, "batch") as step:
        _fit_all(outcomes, recipe, output, redo, step)
        # The pictures come last, since their one colour scale depends on every file.
        style = report.common_style(outcomes, given)
        for index, job in enumerate(outcomes):
            outcomes[index] = report.with_pictures(job, style)
            step()
    report.write_report(output, outcomes, names, style)
    return outcomes


def _fit_all(outcomes: list[FileOutcome], recipe: Recipe, output: Path, redo: bool, step: Callable[[], None]) -> None:
    """Replace each of `outcomes` with what became of it, and keep the tables true if that is interrupted."""
    like: Mapping[str, str] = {}
    changed, sharing = False, _Sharing([job.path for job in outcomes], recipe)
    try:
        for index, job in enumerate(outcomes):
            outcomes[index] = outcome = _run(job, sharing, like, redo)
            if not like and outcome.summary:
                like = _pinned(outcome.summary["input"])
            if not changed and outcome.status != "kept":  # from here on, the earlier tables would mislead
                changed = True
                report.write_tables(output, outcomes)
            step()
        _space_evenly(outcomes, recipe.options.get("interval_s"))
    finally:
        if changed or outcomes[-1].status == "kept":
            report.write_tables(output, outcomes)


def _pinned(source: Mapping[str, Any]) -> dict[str, str]:
    return {option: source["selected"][option] for option in source["available"] if option in _PINNED}


class _Sharing:
    """The lifetimes that the files share, if they are to. They are fitted when the first file needs them."""

    def __init__(self, paths: Sequence[Path], recipe: Recipe) -> None:
        from flimfpga.fitting.options import common_lifetimes

        wanted = common_lifetimes(recipe.options.get("lifetimes_ns"))
        self.given, self._paths = recipe, paths
        self._wanted = wanted if wanted and wanted.shared.any() else None
        # A change to any file then changes the results of all.
        every = "".join(_fingerprint(path, recipe, {}) for path in paths) if self._wanted else ""
        self.fingerprint = every and hashlib.sha256(every.encode()).hexdigest()[:16]

    @functools.cached_property
    def _evidence(self) -> "list[Evidence]":
        found, like = [], dict[str, str]()
        _log.info("Fitting the shared lifetimes over %d files.", len(self._paths))
        for path in self._paths:
            with suppress(Exception):  # It fails again when it is fitted, and is reported then.
                data = self.given.read(path, like)
                _check_channel(path, data.selected, like)
                found.append(self.given.evidence(data, path))
                like = like or _pinned(data.describe())
        return found

    @functools.cached_property
    def recipe(self) -> Recipe:
        from flimfpga.calibration.shared import share

        if self._wanted is None or not self._evidence:
            return self.given
        return Recipe({**self.given.options, "lifetimes_ns": share(self._evidence, self._wanted)})


def _check_channel(path: Path, selected: Mapping[str, str], like: Mapping[str, str]) -> None:
    if (taken := selected.get("channel", "")).isdigit() and like.get("channel", taken) != taken:
        raise InputError(f"{path} has nothing in channel {like['channel']}, which the first file was fitted in")


def _space_evenly(outcomes: list[FileOutcome], interval_s: float | None) -> None:
    """Make each condition's files a time course, unless they have times or frames of their own.

    They keep their order; but names that differ only in numbers follow those, since a shell puts t10 before t2.
    """
    if not interval_s or any(job.time_s is not None or len(job.summary.get("shape", ())) > 2 for job in outcomes):
        return
    for condition in {job.condition for job in outcomes}:
        names = {index: _natural(str(job.path)) for index, job in enumerate(outcomes) if job.condition == condition}
        numbered = len({tuple(parts[::2]) for parts in names.values()}) == 1
        for place, index in enumerate(sorted(names, key=names.__getitem__) if numbered else names):
            outcomes[index] = dataclasses.replace(outcomes[index], time_s=place * interval_s)


def find_data(paths: Paths, recipe: Recipe, conditions: str | Path | None = None) -> list[Path]:
    """The measurements that these files, folders and wildcards name, less the files that go with them."""
    found = []
    for given in [paths] if isinstance(paths, str | Path) else paths:
        # Windows shells leave wildcards to the program.
        matches = [] if Path(given).exists() else sorted(glob.glob(str(given)), key=_natural)  # noqa: PTH207
        for path in map(Path, matches or [str(given)]):
            inside = measurements(path) if path.is_dir() else [path]
            if path.is_dir() and (path / "summary.json").exists():
                inside = [file for file in inside if file.name not in outputs.EVERY_OUTPUT]
            if not inside:
                raise InputError(f"{path} holds no data files and no series of gate images that flimfpga reads")
            found += inside
    if not found:
        raise InputError("no data were given; name a file or a folder")
    unique = {path.resolve(): path for path in found}
    companions = {file.resolve() for path in found for file in recipe.companions(path).values()}
    companions |= {file.parent for file in companions}  # a folder of numbered masks looks like one of gates
    companions |= {Path(conditions).resolve()} if conditions else set()
    return [path for resolved, path in unique.items() if resolved not in companions] or list(unique.values())


def _natural(name: str) -> list[str | int]:
    """Puts t2 before t10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]


def _folder_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name, or where names repeat, its path from the folder that they share."""
    # ".." would lead out of the output folder, and Windows drops the dots and spaces that end a name.
    names = [re.sub(r"[. ](?=[. ]*$)", "_", short_name(path)) or "_" for path in paths]
    counts = Counter(name.lower() for name in (*names, *_OWN_NAMES))
    repeated = [path.resolve().parent for path, name in zip(paths, names, strict=True) if counts[name.lower()] > 1]
    shared = len(os.path.commonprefix([folder.parts for folder in repeated]))  # noqa: RUF071  (of parts)
    taken, unique = set(_OWN_NAMES), []
    for path, name in zip(paths, names, strict=True):
        if counts[name.lower()] > 1:
            name = re.sub(r"[\\/:.]", "_", "_".join(path.resolve().parts[shared:]))
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        unique.append(name)
    return unique


def _run(job: FileOutcome, sharing: _Sharing, like: Mapping[str, str], redo: bool) -> FileOutcome:
    fingerprint, earlier = _fingerprint(job.path, sharing.given, like) + sharing.fingerprint, _earlier(job.folder)
    current = earlier.get("fingerprint") == fingerprint
    if current and not redo:
        return dataclasses.replace(job, status="kept", summary=earlier)
    try:
        check_replaceable(job.folder, outputs.OUTPUTS)
        maps = sharing.recipe.fit(job.path, like)
        _check_channel(job.path, maps.summary["input"]["selected"], like)
        record = maps.summary | {"fingerprint": fingerprint, "ranges": colour_ranges(maps)}
        summary = save(dataclasses.replace(maps, summary=record), job.folder, pictures=False)
    except Exception as error:  # noqa: BLE001  (whatever is wrong with one file, the others are still wanted)
        _log.debug("%s failed", job.path, exc_info=True)
        if earlier and not current:
            _set_aside(job.folder)
        message = str(error) if isinstance(error, FlimError | OSError) else f"{type(error).__name__}: {error}"
        return dataclasses.replace(job, status="failed", error=" ".join(message.split()))
    return dataclasses.replace(job, status="fitted", summary=summary)


def _fingerprint(path: Path, recipe: Recipe, like: Mapping[str, str]) -> str:
    """Changes with the options, with flimfpga's version, and with the size or date of any file that is read."""
    named = [
        Path(value) for name in ("model", "instrument") if isinstance(value := recipe.options.get(name), str | Path)
    ]
    roots = [path, *recipe.companions(path).values(), *(file for file in named if file.is_file())]
    files = [
        file
        for root in roots
        for file in ([*sorted(root.rglob("*")), Path(f"{root}.set")] if root.is_dir() else [root])
    ]
    states = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
    options = sorted((name, str(value)) for name, value in recipe.options.items() if value is not None)
    return hashlib.sha256(repr((version("flimfpga"), options, sorted(like.items()), states)).encode()).hexdigest()[:16]


def _earlier(folder: Path) -> dict[str, Any]:
    """The summary of a whole earlier result, or nothing."""
    summary = read_record(folder / "summary.json")
    return summary if all((folder / name).exists() for name in outputs.DATA) else {}


def _set_aside(folder: Path) -> None:
    """Keep results that other inputs gave, under a name that says so. The user's own files stay where they are."""
    target = folder.with_name(folder.name + _OUTDATED)
    while target.exists():
        target = target.with_name(target.name + "_")
    try:
        target.mkdir()
        for file in own_files(folder / name for name in outputs.EVERY_OUTPUT):
            file.rename(target / file.name)
        with suppress(OSError):
            folder.rmdir()
    except OSError as error:
        _log.warning("%s holds outdated results and could not be renamed: %s", folder, error)
