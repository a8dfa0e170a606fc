import os
from contextlib import contextmanager

from backends.launch.server_process import ServerProcess


@contextmanager
def llama_server(folder, model, *flags, sizes=("-c", "512", "-np", "1")):
    with ServerProcess("llama-server") as server:
        command = [folder / "llama-server", "-m", model, *sizes, *flags]
        server.start([*command, "--host", "127.0.0.1", "--port", str(server.port)], os.environ, "/health")
        yield server
