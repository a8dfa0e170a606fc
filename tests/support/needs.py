import os

import pytest

from backends.launch.builds import Build
from backends.system.files import cache_folder

DOWNLOADS = cache_folder()
"""The real cache, so that builds and the model are fetched once and not on every test run."""
OLLAMA = Build.named(os.environ.get("REAL_OLLAMA", "ollama@0.20.7")).pinned()
LLAMA_CPP = Build.named(os.environ.get("REAL_LLAMA_CPP", "llama.cpp@9222")).pinned()
"""The builds of the real-server tests. `make test-latest` names others, and only `latest` has GitHub asked."""


def unavailable(reason):
    """Skips a test that lacks a download or a compiler. In CI that is a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)
