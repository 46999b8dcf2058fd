import json

import pytest

from capfilt import UsageError
from capfilt.io.storage import Location
from capfilt.pipeline.audited import published
from capfilt.store.audit import Audit, changing_audit, read_audit
from tests import helpers

FIRST, SECOND = (
    (helpers.ROOT / f"tests/stored/audit-v{version}.json").read_text("utf-8") for version in (1, 2)
)


@pytest.fixture
def root(tmp_path):
    return Location.of(tmp_path)


@pytest.mark.parametrize("text", [FIRST, SECOND], ids=["1", "2"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_version_keeps_its_marks_however_it_was_saved(root, tmp_path, text, encoding):
    assert read_audit(root) == Audit()
    (tmp_path / "audit.json").write_text(text, encoding, newline="\r\n")
    with changing_audit(root) as audit:
        pass
    assert read_audit(root) == audit
    marks = {mark.text: mark.right for mark in audit.marks.values()}
    assert marks == {"赤い犬\n<b>": False, "a cat": True, "a hen": False}


def test_it_is_written_as_the_stored_file_of_its_version(root, tmp_path):
    file = helpers.write(tmp_path / "audit.json", SECOND)
    with changing_audit(root):
        file.unlink()
    assert file.read_text("utf-8") == SECOND


def test_the_first_formats_figure_is_not_taken_for_that_of_the_present_output(root, tmp_path):
    helpers.write(tmp_path / "audit.json", FIRST)
    assert published(read_audit(root), "0123456789ab").statement(is_current=False) == (
        "This output may have changed since its audit, which did not record a version. "
        "Wrong pairs at that time: 50.0% (95% interval: 1.3% to 98.7%). "
        "Looked at: a random sample of 2, with 1 marked wrong."
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SECOND[:100], "is damaged"),
        (SECOND.replace('"right": false', '"right": "false"'), "is damaged"),
        (SECOND.replace('"seen": 1', '"seen": 4'), "is damaged"),
        (SECOND.replace('"seen": 1', '"seen": 1.0'), "is damaged"),
        (SECOND.replace('"pairs": 3', '"pairs": 2'), "is damaged"),
        (SECOND.replace("2026-12-31", "<b>"), "is damaged"),
        (json.dumps(["a list of my own"]), "is not capfilt's"),
        (SECOND.replace('"format_version": 2', '"format_version": 3'), "a later capfilt"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_is_never_overwritten(root, tmp_path, text, message):
    (tmp_path / "audit.json").write_text(text, "utf-8")
    with pytest.raises(UsageError, match=message), changing_audit(root):
        pass
    assert (tmp_path / "audit.json").read_text("utf-8") == text
