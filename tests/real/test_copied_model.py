"""An Ollama that llmduel starts where no link is allowed, as for a model on another drive under Windows."""

from pathlib import Path

import pytest

from tests.support.in_process import run_json_here


@pytest.mark.parametrize("links", [True, False])
def test_a_model_that_has_to_be_copied_is_told_of(downloaded, ollama_program, two_layer_gguf, monkeypatch, links):
    def refuse(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(Path, "symlink_to", refuse)
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    report = run_json_here(ollama_program, "--model", two_layer_gguf, "--max-tokens", 1, "--set", "num_thread=1")
    size = f"({two_layer_gguf.stat().st_size / 2**20:.0f} MiB) each time it starts Ollama"
    assert [size in notice for notice in report["notices"]] == ([] if links else [True])
