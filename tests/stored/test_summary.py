import capfilt
from tests.stored.archives import INPUTS


def test_a_stored_run_counts_its_pictures_without_a_web_text(stored, vit_images):
    """`photos/a.jpg` has none. The unreadable `x.jpg` is no picture."""
    assert capfilt.report(stored / "run").samples_without_text == 1
    assert "Pictures that had no web text" in (stored / "run/report.html").read_text()
    assert (capfilt.run(INPUTS, stored / "run").samples_without_text, vit_images) == (1, [])
