import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from backends.launch.ollama import add_model, private_ollama
from backends.sensors.bandwidth import keep_gbps, usable_cores
from tests.support.driving import LIMIT_S
from tests.support.needs import DOWNLOADS
from tests.support.real import ONE_THREAD, Servers, llama_server


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """For each server that a test or llmduel starts. Ollama needs `num_thread` too."""
    for name, value in ONE_THREAD.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def kept_bandwidth(private_folders):
    """A test with a cache of its own does not measure the memory, whatever cores its container has."""
    for cores in range(1, usable_cores() + 1):
        keep_gbps(cores, 43)


@contextmanager
def _ollama_with(ollama_program, gguf):
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LLMDUEL_CACHE_DIR", str(DOWNLOADS))
            server = stack.enter_context(private_ollama(ollama_program, {"OLLAMA_CONTEXT_LENGTH": "512", **ONE_THREAD}))
        add_model(server, "smollm2:135m", [gguf])
        body = {"model": "smollm2:135m", "from": "smollm2:135m", "parameters": {"num_thread": 1}, "stream": False}
        httpx.post(f"{server.url}/api/create", json=body, trust_env=False, timeout=LIMIT_S).raise_for_status()
        yield server


@pytest.fixture(scope="module")
def ollama(ollama_program, smol_gguf):
    """Real Ollama, with a window of 512 and one thread."""
    with _ollama_with(ollama_program, smol_gguf) as server:
        yield server


@pytest.fixture(scope="module")
def small_ollama(ollama_program, two_layer_gguf):
    """The same on two layers, for tests in which neither the reply's sense nor the time that it takes matters."""
    with _ollama_with(ollama_program, two_layer_gguf) as server:
        yield server


@pytest.fixture(scope="module")
def llama(llama_cpp_bin, two_layer_gguf):
    """Real llama-server, with a window of 512, on two layers."""
    with llama_server(llama_cpp_bin, two_layer_gguf) as server:
        yield server


@pytest.fixture(scope="module")
def llama_f16(llama_cpp_bin, smol_gguf):
    """A slower one, on the very file that `ollama` has."""
    with llama_server(llama_cpp_bin, smol_gguf) as server:
        yield server


@pytest.fixture(scope="session")
def q8_gguf(llama_cpp_bin, smol_gguf, tmp_path_factory):
    """llama-server runs it several times faster than the 16-bit file."""
    path = tmp_path_factory.mktemp("weights") / "q8.gguf"
    subprocess.run([llama_cpp_bin / "llama-quantize", smol_gguf, path, "Q8_0"], check=True, capture_output=True)
    return path


@pytest.fixture(scope="session")
def two_layer_gguf(llama_cpp_bin, smol_gguf, tmp_path_factory):
    """The model with 2 of its 30 layers. It has the same vocabulary, template and limits.

    It writes nonsense and repeats itself, and Ollama breaks off a reply after some thirty repeats.
    """
    path = tmp_path_factory.mktemp("weights") / "two-layers.gguf"
    dropped = ",".join(map(str, range(2, 30)))
    command = [llama_cpp_bin / "llama-quantize", "--prune-layers", dropped, smol_gguf, path, "Q8_0"]
    subprocess.run(command, check=True, capture_output=True)
    return path


@pytest.fixture
def downloaded(ollama_program, smol_gguf, monkeypatch):
    monkeypatch.setenv("LLMDUEL_CACHE_DIR", str(DOWNLOADS))


@pytest.fixture
def servers(llama_cpp_bin, ollama_program, two_layer_gguf, downloaded):
    with ExitStack() as stack:
        yield Servers(stack, llama_cpp_bin, ollama_program, two_layer_gguf)
