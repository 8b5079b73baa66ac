import dataclasses
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flimfpga.common.errors import InputError
from flimfpga.fixed import reference
from flimfpga.fixed.decode import decode
from flimfpga.fixed.model_file import describe_graph, load_model, save_model, shipped_names
from flimfpga.fixed.pixels import Pixels
from flimfpga.fixed.probes import probe
from flimfpga.physics.instrument import PRESETS
from tests.graphs import EDGES, random_model

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = dataclasses.replace(
        random_model("spad64", edges=EDGES), training={"seed": 3}, attachments={"notes.bin": b"\0\1"}
    )
    path = tmp_path_factory.mktemp("model") / "model.flimnet"
    save_model(model, path)
    return model, path


def test_a_model_comes_back_whole_and_saves_to_the_same_bytes(saved, tmp_path):
    model, path = saved
    loaded = load_model(path)
    for name in "name", "instrument", "ranges", "edges", "training", "attachments":
        assert getattr(loaded, name) == getattr(model, name)
    front_end, pixels, _ = probe(model, 64)
    assert reference.run(loaded, front_end, pixels) == reference.run(model, front_end, pixels)
    save_model(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_a_file_of_version_1_still_gives_its_integers():
    model = load_model(STORED / "version1.flimnet")
    with np.load(STORED / "version1.npz") as then:
        context = model.irf_graph.evaluate(irf=then["irf"]).astype(np.int16)
        front_end = model.front_end(live=(1, 38))
        found = reference.run(model, front_end, Pixels(then["words"], then["dark"], context))
        assert np.array_equal(found.codes[:, :7], then["codes"])
        assert (model.edges, np.isnan(decode(found).tau1_sigma_ns).all()) == (tuple(range(41)), True)


def test_every_preset_ships_with_both_networks():
    assert list(shipped_names()) == sorted(f"{preset}-{network}" for preset in PRESETS for network in ("diff", "mixer"))
    for name in shipped_names():
        model = load_model(name.upper())
        assert (model.name, model.instrument) == (name, PRESETS[name.split("-")[0]])


@given(place=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_damage_is_refused_or_harmless(saved, place, cut):
    model, path = saved
    data = bytearray(path.read_bytes())
    at = int(place * len(data))
    data[at:] = b"" if cut else bytes([data[at] ^ 0x55]) + data[at + 1 :]
    (path.parent / "damaged").write_bytes(data)
    try:
        outcome = describe_graph(load_model(path.parent / "damaged").pixel_graph)
    except InputError as error:
        outcome = "is damaged" in str(error) and None
    assert outcome in (None, describe_graph(model.pixel_graph))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=3), "format version 3, but 2 is the newest"),
        (lambda d: d["instrument"].update(bins=36), "damaged.*36 bins"),
        (lambda d: d["edges"].pop(), "damaged.*11 windows"),
        (lambda d: d["edges"].reverse(), "damaged.*must rise"),
        (lambda d: d["pixel_graph"]["nodes"][1].update(weights=[[0.5]]), "damaged"),
        (lambda d: d["pixel_graph"]["nodes"][0].update(operation="eval"), "damaged"),
    ],
)
def test_a_wrong_description_is_refused(saved, tmp_path, change, message):
    description = json.loads(zipfile.Path(saved[1], "model.json").read_text())
    change(description)
    with zipfile.ZipFile(tmp_path / "edited", "w") as archive:
        archive.writestr("model.json", json.dumps(description))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "edited")


def test_an_unknown_name_lists_the_shipped_models():
    with pytest.raises(InputError, match=r"neither a model file nor a shipped model.*tcspc256-mixer"):
        load_model("tcspc-mixer")
