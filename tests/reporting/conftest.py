import pytest
from PIL import Image

import capfilt
from tests import helpers

MARKUP = '</bdi><script>document.title="ran"</script><img src=x onerror="alert(1)">{{ 7*7 }} [red]'


@pytest.fixture
def markup():
    return MARKUP


@pytest.fixture
def reported(tmp_path, models):
    """A run with all kinds of fate, and with markup wherever a user's text can be."""
    run, data = tmp_path / "it's <b>run", tmp_path / "data"
    helpers.write_colour_squares(data / "0.tar", 12, seed=2)
    members = [*helpers.sample_members(range(8)), ("broken.jpg", b"no picture")]
    for seed in range(4):
        members += [(f"z{seed}.jpg", helpers.jpeg(50 + seed)), (f"z{seed}.txt", "赤い犬")]
    placeholder = helpers.encode(Image.new("RGB", (30, 30), "grey"))
    for key in ('"><u>a', "b", "c"):
        members += [(f"{key}.jpg", placeholder), (f"{key}.txt", MARKUP + "w" * 200)]
    helpers.write_tar(data / "1.tar", members)
    helpers.write(data / "<i>cut.tar", helpers.tar_bytes(members)[:700])
    capfilt.run(data, run, num_captions=2, trigger="<s>", **models)
    return run
