import numpy as np
import pytest
from PIL import Image

from capfilt import Captioner
from capfilt.backends.blip import pixels
from capfilt.backends.blip.pixels import QuickSquash
from capfilt.backends.photos import photos
from capfilt.io.images import Squash
from tests.helpers import picture
from tests.machines import A100, with_cards


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (900, 3), (224, 224), (224, 90), (3000, 2000)])
def test_the_quick_resize_is_pillows_but_for_rounding(size):
    for photo in photos()[:3]:
        image = photo.resize(size, Image.Resampling.NEAREST)
        quick, exact = QuickSquash(224)(image), Squash(224)(image)
        assert (quick.shape, quick.dtype) == (exact.shape, exact.dtype)
        assert np.abs(quick.astype(int) - exact).mean() < 0.25
        # Pillow may shrink a tall picture's height first, and so clip hard edges otherwise.
        width_first = Squash(224)(image.resize((224, image.height), Image.Resampling.BICUBIC))
        assert np.abs(quick.astype(int) - width_first).max() <= 2


def test_a_huge_picture_is_not_copied_for_torch(monkeypatch):
    monkeypatch.setattr(pixels, "MOST_PIXELS_TO_COPY", 40 * 30 - 1)
    monkeypatch.delattr(pixels.F, "interpolate")
    assert np.array_equal(QuickSquash(32)(picture(0)), Squash(32)(picture(0)))


@pytest.mark.parametrize(
    ("device", "precision", "resize"),
    [("cuda", "bf16", QuickSquash), ("cuda", "fp32", Squash), ("cpu", "bf16", Squash)],
)
def test_only_a_gpu_in_16_bits_gets_the_quick_resize(captioner, device, precision, resize):
    with with_cards(A100):
        writer = Captioner.load(captioner, device=device, precision=precision)
        assert [type(view) for view in writer.backend.views] == [resize]
        assert len(writer.caption([picture(0), picture(1)])) == 2
