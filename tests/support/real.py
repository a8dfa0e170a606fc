"""Real servers, for the tests that need one."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from backends.engines.engine import older_than
from backends.launch.ollama import add_model, ollama_environment, private_ollama
from backends.launch.server_process import ServerProcess
from tests.support.needs import OLLAMA

ONE_THREAD = {"LLAMA_ARG_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE", "GOMAXPROCS": "1", "GOGC": "400"}
"""A server's threads spin while they wait for each other, so on a busy machine two are far slower than one.

The last two are for Ollama's Go runtime, which spends a third less time on a model's vocabulary with them.
"""
_NO_FITTING = {"LLAMA_ARG_FIT": "off"}
"""To fit a model to the GPUs, llama-server reads its vocabulary again, even where there are none."""


@contextmanager
def llama_server(folder, model, *flags, sizes=("-c", "512", "-np", "1"), variables=None):
    with ServerProcess("llama-server") as server:
        command = [folder / "llama-server", "-m", model, *sizes, *flags]
        environment = {**os.environ, **ONE_THREAD, **_NO_FITTING, **(variables or {})}
        server.start([*command, "--host", "127.0.0.1", "--port", str(server.port)], environment, "/health")
        yield server


def kept_by_ollama(context):
    """Of a prompt that it truncates. From 0.30.11 that is about half."""
    return context if older_than(OLLAMA.version, (0, 30, 0)) else pytest.approx(context / 2, abs=4)


class Servers:
    """Starts servers as a user would, on one thread each. They stop with `stack`."""

    def __init__(self, stack, llama_cpp_bin, ollama_program, model):
        self._stack, self._llama_cpp_bin, self._ollama, self.model = stack, llama_cpp_bin, ollama_program, model

    def llama(self, *flags, **variables):
        started = llama_server(self._llama_cpp_bin, self.model, *flags, sizes=("-t", "1"), variables=variables)
        return self._stack.enter_context(started)

    def ollama(self, *modelfile_lines, **variables):
        """Its one model is called smol."""
        server = self._stack.enter_context(private_ollama(self._ollama, variables))
        add_model(server, "smol", [self.model])
        self.create(server, "PARAMETER num_thread 1", *modelfile_lines)
        return server

    def create(self, server, *modelfile_lines):
        """Runs `ollama create` again, with these lines added."""
        modelfile = server.folder / "Modelfile"
        modelfile.write_text("\n".join(["FROM smol", *modelfile_lines]))
        command = [self._ollama, "create", "smol", "-f", modelfile]
        subprocess.run(command, env=ollama_environment(server, {}), check=True, capture_output=True)
