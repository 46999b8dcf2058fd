import re

import pytest


@pytest.fixture
def said(caplog, tmp_path):
    """Gives the warnings so far that match a pattern, with `F` for the test's folder."""

    def matching(pattern):
        messages = (message.replace(str(tmp_path), "F") for message in caplog.messages)
        return [message for message in messages if re.search(pattern, message)]

    return matching
