import gc
import os
import signal
import socket
import sys
from contextlib import ExitStack

import pytest
from hypothesis import settings

from backends.engines.api_keys import KEYS
from backends.launch import demo, makers
from backends.launch.github import API_VARIABLE, TOKEN_VARIABLES
from backends.launch.launcher import missing_downloads
from backends.model.errors import BackendError
from backends.system.ipc import Child
from tests.support import forked, nvml
from tests.support.clock import set_clock
from tests.support.github import GitHub
from tests.support.needs import DOWNLOADS, LLAMA_CPP, OLLAMA, unavailable
from tests.support.scripted import Scripted

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# A shell has a background job ignore ctrl+c, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The tests start thousands of interpreters, and with this variable each would compile llmduel's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

_DOWNLOAD_FIXTURES = {"llama_cpp_bin", "ollama_program", "smol_gguf"}
_DOWNLOAD_TIMEOUT_S = 1800
_SHARED_SERVER_FIXTURES = {"ollama", "small_ollama", "llama", "llama_f16"}
_SLOW_FIXTURES = {"serve", "github", *_DOWNLOAD_FIXTURES}
_SLOW_FOLDERS = {"real", "launch"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks each test by what it needs, before pytest-xdist reads the marks."""
    for item in items:
        if _SLOW_FIXTURES.intersection(item.fixturenames) or item.path.parent.name in _SLOW_FOLDERS:
            item.add_marker(pytest.mark.slow)
        if _DOWNLOAD_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.timeout(_DOWNLOAD_TIMEOUT_S))
        if item.path.parent.name == "real" and _SHARED_SERVER_FIXTURES.intersection(item.fixturenames):
            # One worker takes all that share a module's server, which then starts once.
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    # The longest tests go first, so that no worker is left with one when the others have finished.
    items.sort(key=lambda item: item.path.parent.name != "real")


def pytest_collection_finish():
    """The garbage collector need not search the tests and modules, nor run after every 700 new objects."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def fork_server():
    with forked.fork_server() as server:
        yield server


@pytest.fixture(autouse=True)
def forked_processes(request, monkeypatch):
    """Only on Linux, where a process that has loaded the system's libraries can safely be forked."""
    if sys.platform == "linux" and not any(map(request.node.get_closest_marker, ("timed", "unforked"))):
        monkeypatch.setattr(forked.ForkServer, "current", request.getfixturevalue("fork_server"))
        monkeypatch.setattr(Child, "start", staticmethod(forked.start_child))


@pytest.fixture(autouse=True)
def private_folders(monkeypatch, tmp_path, no_github):
    """No test sees the settings, recordings or vocabularies of the person who runs it."""
    for name in list(os.environ):
        if name.startswith(("LLMDUEL_", "OLLAMA_")) or name in ("NO_COLOR", "FORCE_COLOR", *TOKEN_VARIABLES):
            monkeypatch.delenv(name)
    for name in ("CACHE", "DATA", "CONFIG"):
        monkeypatch.setenv(f"LLMDUEL_{name}_DIR", str(tmp_path / name.lower()))
    monkeypatch.setenv(API_VARIABLE, no_github)
    monkeypatch.chdir(tmp_path)
    KEYS.clear()


@pytest.fixture(scope="session", autouse=True)
def no_github():
    """Where a test's requests for GitHub's API go: a port that is held, and on which nothing listens."""
    with socket.socket() as holder, pytest.MonkeyPatch.context() as patch:
        holder.bind(("127.0.0.1", 0))
        patch.setenv(API_VARIABLE, address := f"http://127.0.0.1:{holder.getsockname()[1]}")
        patch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}")
        yield address


@pytest.fixture
def github(monkeypatch):
    """A server that imitates GitHub, and has no releases yet."""
    with GitHub() as server:
        monkeypatch.setenv(API_VARIABLE, server.api)
        makers.latest.cache_clear()
        yield server


def fetch(missing):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLMDUEL_CACHE_DIR", str(DOWNLOADS))
        try:
            for download in missing():
                download.fetch(lambda arrived: None)
        except BackendError as error:
            unavailable(error.message)


def installed(build, program):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLMDUEL_CACHE_DIR", str(DOWNLOADS))
        if build.variant:
            patch.delenv(API_VARIABLE)
        fetch(build.missing_downloads)
        return build.program(program)


@pytest.fixture(scope="session")
def llama_cpp_bin():
    """The folder that holds the real llama-server and llama-tokenize."""
    return installed(LLAMA_CPP, "llama-server").parent


@pytest.fixture(scope="session")
def ollama_program():
    return installed(OLLAMA, "ollama")


@pytest.fixture(scope="session")
def smol_gguf():
    """The demo's model. Its two Ollama builds are installed too."""
    fetch(lambda: missing_downloads(demo.demo_specs()))
    return DOWNLOADS / "models" / demo.SMALL_MODEL.path.name


@pytest.fixture
def serve():
    """Starts scripted servers, which stop with the test."""
    with ExitStack() as stack:
        yield lambda *args, **keys: stack.enter_context(Scripted(*args, **keys))


@pytest.fixture
def scripted_clock(monkeypatch):
    """Replies are timed as their scripts say, so that a verdict does not depend on the machine's load."""
    set_clock(monkeypatch)


@pytest.fixture
def dead_url():
    """A port that this test holds, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def gpus(nvml_library, monkeypatch, tmp_path):
    """Sets the readings that child processes get from the stand-in NVML library."""
    script = tmp_path / "gpus.txt"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml_library))
    monkeypatch.setenv("NVML_SCRIPT", str(script))
    return lambda *cards, **keys: nvml.write_script(script, cards, **keys)
