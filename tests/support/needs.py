import os

import pytest


def unavailable(reason):
    """Skips a test that lacks a download or a compiler. In CI that is a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)
