import os

import pytest

from backends.system.files import cache_folder

DOWNLOADS = cache_folder()
"""The real cache, so that builds and the model are fetched once and not on every test run."""


def unavailable(reason):
    """Skips a test that lacks a download or a compiler. In CI that is a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)
