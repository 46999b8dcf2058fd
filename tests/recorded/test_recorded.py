"""Holds the output to what an earlier commit wrote. record.py says how to change a record."""

import pytest

from tests.recorded.cases import CASES, WITH_TINY_MODELS
from tests.recorded.comparing import differences
from tests.recorded.inputs import write_inputs
from tests.recorded.models import save_tiny_models
from tests.recorded.record import play, read_records


@pytest.fixture(scope="module")
def records():
    return read_records()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("recorded"))
    return folder


@pytest.fixture(scope="module")
def tiny_models(data):
    save_tiny_models(data)


@pytest.mark.parametrize("case", CASES)
def test_the_output_is_as_recorded(case, data, run, records, request):
    if case in WITH_TINY_MODELS:
        request.getfixturevalue("tiny_models")
    if diff := differences(play(case, data, run), records[case]["files"]):
        commit = records[case]["commit"]
        pytest.fail(f"{case} differs from what commit {commit} wrote:\n{diff}", pytrace=False)


ROWS = [{"text": "a dog", "itm": 0.75, "kept": True}, {"text": "a cat", "itm": 0.25, "kept": False}]


@pytest.mark.parametrize(
    "found",
    [
        {},
        {"a.jsonl": ROWS, "b.jsonl": []},
        {"a.jsonl": ROWS[:1]},
        {"a.jsonl": ROWS[::-1]},
        {"a.jsonl": [*ROWS, ROWS[1]]},
        {"a.jsonl": [ROWS[0], ROWS[1] | {"itm": 0.26}]},
        {"a.jsonl": [ROWS[0], ROWS[1] | {"kept": 0}]},
    ],
)
def test_a_difference_is_named_by_its_file(found):
    assert ".jsonl: " in differences(found, {"a.jsonl": ROWS})


def test_a_number_may_differ_in_its_last_digits():
    assert not differences({"a.jsonl": [ROWS[0] | {"itm": 0.7502}, ROWS[1]]}, {"a.jsonl": ROWS})


def test_a_new_setting_is_no_difference_but_a_changed_one_is():
    recorded = {"summary.json": {"settings": {"seed": 0}}}
    assert not differences({"summary.json": {"settings": {"seed": 0, "new": 1}}}, recorded)
    assert differences({"summary.json": {"settings": {"seed": 1, "new": 1}}}, recorded)
