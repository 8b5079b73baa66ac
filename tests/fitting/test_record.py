import numpy as np

from flimfpga.fitting.record import first_reason
from flimfpga.fixed.pixels import Flag


def test_a_pixel_keeps_one_of_its_reasons_whatever_the_others_have():
    every = np.arange(2 * max(Flag), dtype=np.uint8)
    kept = first_reason(every)
    assert np.array_equal(np.bitwise_count(kept & every), every != 0)
    assert np.array_equal(kept, [first_reason(flags)[0] for flags in every[:, None]])
    assert kept[Flag.CLIPPED | Flag.NO_DECAY] == Flag.CLIPPED
