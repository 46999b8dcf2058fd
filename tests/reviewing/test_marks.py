import json

import pytest

from capfilt import UsageError
from capfilt.io.storage import Location
from capfilt.store.audit import Audit, Mark, changing_audit, read_audit

MARK = Mark("ab" * 16, "赤い犬\n<b>", False, "web", "00.tar", 3, "0003", "0123456789abcdef", False)
# As format version 1 wrote it. It must keep opening.
VERSION_1 = """{
 "format_version": 1,
 "orders": {
  "fedcba9876543210": "0123456789abcdef"
 },
 "marks": [
  {
   "checksum": "abababababababababababababababab",
   "text": "赤い犬\\n<b>",
   "right": false,
   "source": "web",
   "shard": "00.tar",
   "position": 3,
   "key": "0003",
   "order": "0123456789abcdef",
   "by_hand": false
  }
 ]
}
"""
AUDIT = Audit({MARK.pair: MARK}, {"fedcba9876543210": "0123456789abcdef"})


@pytest.fixture
def root(tmp_path):
    return Location.of(tmp_path)


def test_marks_are_saved_as_plain_json(root, tmp_path):
    assert read_audit(root) == Audit()
    with changing_audit(root) as audit:
        audit.marks, audit.orders = AUDIT.marks, AUDIT.orders
    assert (tmp_path / "audit.json").read_text("utf-8") == VERSION_1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens_however_an_editor_has_saved_it(root, tmp_path, encoding):
    (tmp_path / "audit.json").write_text(VERSION_1, encoding, newline="\r\n")
    assert read_audit(root) == AUDIT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VERSION_1[:100], "is damaged"),
        (VERSION_1.replace('"right": false', '"right": "false"'), "is damaged"),
        (json.dumps(["a list of my own"]), "is not capfilt's"),
        (VERSION_1.replace('"format_version": 1', '"format_version": 2'), "a later capfilt"),
    ],
)
def test_a_file_that_cannot_be_read_is_never_overwritten(root, tmp_path, text, message):
    (tmp_path / "audit.json").write_text(text, "utf-8")
    with pytest.raises(UsageError, match=message), changing_audit(root):
        pass
    assert (tmp_path / "audit.json").read_text("utf-8") == text
