import os
from contextlib import ExitStack

import pytest

from backends.launch import demo, small_model
from backends.launch.ollama import add_model, private_ollama
from backends.launch.server import Server
from tests.support.needs import DOWNLOADS


@pytest.fixture(scope="module")
def ollama(smol_gguf):
    """Real Ollama, with a window of 512."""
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LLMDUEL_CACHE_DIR", str(DOWNLOADS))
            server = stack.enter_context(private_ollama(demo.NEWER, {"OLLAMA_CONTEXT_LENGTH": "512"}))
        add_model(server, small_model.NAME, [smol_gguf])
        yield server


@pytest.fixture(scope="module")
def llama(llama_cpp_bin, smol_gguf):
    """Real llama-server, with a window of 512."""
    with Server("llama-server") as server:
        command = [llama_cpp_bin / "llama-server", "-m", smol_gguf, "-c", "512", "-np", "1"]
        server.start([*command, "--host", "127.0.0.1", "--port", str(server.port)], os.environ, "/health")
        yield server
