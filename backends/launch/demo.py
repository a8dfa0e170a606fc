"""The demo's two servers: released Ollama builds that differ in version and in window."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from backends.launch import small_model
from backends.launch.builds import Build
from backends.launch.downloads import Download
from backends.launch.ollama import add_model, private_ollama
from backends.texts import vault_prompt

OLDER = Build("ollama", "0.17.7")
NEWER = Build("ollama", "0.20.7")
# A's window is small so that a prompt can overflow it, and still be read in seconds on a laptop's CPU.
_WINDOWS = {OLDER: 512, NEWER: 2048}
OVERFLOW_PROMPT = vault_prompt(sentences=55)


def missing_downloads() -> list[Download]:
    """In the order that they must be fetched. With nothing missing, this uses no network."""
    downloads = [build.download() for build in _WINDOWS if not build.installed]
    if not small_model.gguf_path().exists():
        downloads.append(small_model.download(converter=NEWER))
    return downloads


@contextmanager
def demo_servers() -> Iterator[list[str]]:
    """Starts both servers, and gives their addresses with the model's name."""
    with ExitStack() as stack:
        addresses = []
        for build, window in _WINDOWS.items():
            settings = {"OLLAMA_CONTEXT_LENGTH": str(window), "OLLAMA_KEEP_ALIVE": "-1"}
            server = stack.enter_context(private_ollama(build, settings))
            add_model(server, small_model.NAME, [small_model.gguf_path()])
            addresses.append(f"{server.url}#{small_model.NAME}")
        yield addresses
