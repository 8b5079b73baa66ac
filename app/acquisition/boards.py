"""One board, or one for each half of a sensor, as a single source of whole images."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from flimfpga.common.errors import InputError
from flimfpga.firmware.interface.frames import ResultFrame, Tally
from flimfpga.firmware.interface.inputs.gates import Camera
from flimfpga.firmware.interface.pooling import obstacle
from flimfpga.fixed.front_end import FrontEnd
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import Pixels, Results
from flimfpga.host.driver import Driver


class Boards:
    """The first driver has the top rows. Every `Camera` here is the whole sensor."""

    def __init__(self, drivers: Sequence[Driver]) -> None:
        self.drivers, self.design = drivers, drivers[0].design
        self.name = " and ".join(driver.transport.name for driver in drivers)
        self.can_play = all(driver.transport.can_play for driver in drivers)
        if any(driver.design != self.design for driver in drivers):
            raise InputError(f"{self.name} have different designs; load the same bitstream into both")
        self._loads: list[Callable[[], None]] = []

    @property
    def only(self) -> Driver:
        if len(self.drivers) > 1:
            raise InputError("two devices are the halves of one camera; give them --input gates or bits, or give one")
        return self.drivers[0]

    @property
    def recoveries(self) -> int:
        return sum(driver.recoveries for driver in self.drivers)

    def cancel(self) -> None:
        for driver in self.drivers:
            driver.cancel()

    def check_shape(self, shape: tuple[int, int]) -> None:
        if shape[0] % len(self.drivers):
            raise InputError(f"{shape[0]} rows cannot be shared by two boards; give the size of the whole sensor")

    def obstacle(self, model: Model, header: Pixels) -> str | None:
        """Why a board cannot pool its part of such frames."""
        assert header.shape is not None
        own = len(header.context) > 1 and not header.context_by_tag
        shape = header.shape[0] // len(self.drivers), header.shape[1]
        return obstacle(self.design, model.windows, shape, own_contexts=own)

    def _parts(self, camera: Camera) -> Iterator[tuple[Driver, Camera, slice]]:
        size = camera.pixels // len(self.drivers)
        for index, driver in enumerate(self.drivers):
            yield driver, dataclasses.replace(camera, pixels=size), slice(index * size, (index + 1) * size)

    def play(self, camera: Camera, cubes: Callable[[], Iterable[np.ndarray]]) -> None:
        """Put frames (Y, X, gates) on the ports of simulated boards. `cubes` gives them anew for each board."""

        def images(rows: slice) -> Iterator[np.ndarray]:
            return (cube.reshape(camera.pixels, -1)[rows].T for cube in cubes())

        for driver, _, rows in self._parts(camera):
            driver.transport.play(images(rows), camera.binary_frames)

    def capture(self, camera: Camera) -> np.ndarray:
        """A raw frame, uint16 (pixels, gates)."""
        return np.concatenate([driver.capture(part).T for driver, part, _ in self._parts(camera)])

    def load(self, model: Model, front_end: FrontEnd, header: Pixels, camera: Camera) -> None:
        assert header.shape is not None
        self._loads, shape = [], (header.shape[0] // len(self.drivers), header.shape[1])
        for driver, part, rows in self._parts(camera):
            own: dict[str, Any] = header[rows].description | {"shape": shape}
            self._loads.append(functools.partial(driver.load, model, front_end, camera=part, **own))
        for load in self._loads:
            load()

    def frames(self) -> Iterator[ResultFrame]:
        """Whole images, without end. One that either board has lost is lost."""
        if len(self.drivers) == 1:
            yield from self.only.frames()
        first = following = 0
        with ThreadPoolExecutor(len(self.drivers)) as pool:
            while True:
                for top, bottom in self._pairs(pool):
                    following = first + top.number + 1
                    yield _joined(top, bottom, following - 1)
                # A board that has been loaded again counts from 0, so both start afresh.
                first = following + 1
                for load in self._loads:
                    load()

    def _pairs(self, pool: ThreadPoolExecutor) -> Iterator[list[ResultFrame]]:
        """The two halves of each exposure, until a board has had to recover."""
        streams, recoveries, offset = [driver.frames() for driver in self.drivers], self.recoveries, None
        pair = self._both(pool, streams)
        while self.recoveries == recoveries:
            offset = self._offset() if offset is None else offset
            if lead := pair[1].number - offset - pair[0].number:
                pair[lead < 0] = next(streams[lead < 0])
            else:
                yield pair
                pair = self._both(pool, streams)

    def _both(self, pool: ThreadPoolExecutor, streams: list[Iterator[ResultFrame]]) -> list[ResultFrame]:
        """At once, since a board whose results are left waiting drops frames."""
        waits = [pool.submit(next, stream) for stream in streams]
        for done in wait(waits, return_when=FIRST_EXCEPTION).done:
            if error := done.exception():
                self.cancel()
                raise error
        return [each.result() for each in waits]

    def _offset(self) -> int:
        """How many more frames the second board has seen. The halves share a trigger, but were started in turn."""
        top, bottom = self.drivers
        while True:
            before, seen, after = (driver.counters()["frames_seen"] for driver in (top, bottom, top))
            if before == after:
                return seen - before


def _joined(top: ResultFrame, bottom: ResultFrame, number: int) -> ResultFrame:
    assert top.tally is not None
    assert bottom.tally is not None
    tally = Tally(0, 1, top.tally.sums + bottom.tally.sums)
    return ResultFrame(Results.join([top.results, bottom.results]), number, top.label, tally)
