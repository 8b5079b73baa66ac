"""Leica .lif files. Their ordinary image stacks can be read; their FALCON photon data cannot."""

import liffile

from flimfpga.analysis.files.readers.request import ReadRequest, Stack

_EXPORT = "in LAS X, export the FLIM measurement's raw data as .ptu and give that file"


def load(request: ReadRequest) -> Stack:
    with liffile.LifFile(request.path) as lif:
        images = {image.path: image for image in lif.images}
        if "dataset" not in request.options and any(
            isinstance(image, liffile.LifFlimImage) for image in images.values()
        ):
            raise request.error(f"holds photon data in a compression that only Leica's software decodes; {_EXPORT}")
        if not images:
            raise request.error("holds no image")
        image = images[request.choose("dataset", list(images), lambda: next(iter(images)), "the first")]
        if isinstance(image, liffile.LifFlimImage):
            raise request.error(f"holds {image.path} in a compression that only Leica's software decodes; {_EXPORT}")
        if request.role in ("data", "irf") and "axes" not in request.options:
            raise request.error(
                f"holds an image with axes {dict(image.sizes)} and no decay times; {_EXPORT}, "
                f"or name the axis of gates as H in {request.flag('axes')}"
            )
        request.check_size(image.shape, image.dtype)
        axes = "".join(axis if axis in ("Y", "X", "C", "T", "Z") else "Q" for axis in image.dims)
        return Stack(image.asarray(), axes, {"format": "Leica LIF"})
