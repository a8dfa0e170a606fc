import os

import pytest
from hypothesis import settings

from backends.errors import BackendError
from backends.folders import cache_folder
from backends.launch import demo, small_model
from backends.launch.builds import Build
from tests.support.needs import unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

DOWNLOADS = cache_folder()
"""The real cache, so that builds and the model are fetched once and not on every test run."""


@pytest.fixture(autouse=True)
def private_folders(monkeypatch, tmp_path):
    """No test sees the settings, recordings or vocabularies of the person who runs it."""
    for name in list(os.environ):
        if name.startswith(("LLMDUEL_", "OLLAMA_")) or name in ("NO_COLOR", "FORCE_COLOR"):
            monkeypatch.delenv(name)
    for name in ("CACHE", "DATA", "CONFIG"):
        monkeypatch.setenv(f"LLMDUEL_{name}_DIR", str(tmp_path / name.lower()))
    monkeypatch.chdir(tmp_path)


def fetch(missing):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLMDUEL_CACHE_DIR", str(DOWNLOADS))
        try:
            for download in missing():
                download.fetch(lambda arrived: None)
        except BackendError as error:
            unavailable(error.message)


@pytest.fixture(scope="session")
def llama_cpp_bin():
    """The folder that holds the real llama-server and llama-tokenize."""
    build = Build("llama.cpp", "9222")
    fetch(lambda: [] if build.installed else [build.download()])
    return DOWNLOADS / "builds" / build.prefix.name / "bin"


@pytest.fixture(scope="session")
def smol_gguf():
    """The demo's model. Its two Ollama builds are installed too."""
    fetch(demo.missing_downloads)
    return DOWNLOADS / "models" / small_model.gguf_path().name
