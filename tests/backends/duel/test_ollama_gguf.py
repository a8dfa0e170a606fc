"""A GGUF that llama-server refuses. The log lines are those of build 9222."""

from pathlib import Path

import gguf
import numpy as np
import pytest

from backends.duel.ollama_gguf import start_explaining
from backends.launch.launcher import Launcher
from backends.launch.models import find_model
from backends.launch.spec import LaunchSpec
from backends.model.errors import BackendError
from tests.support.driving import run_json

TOO_MANY = "done_getting_tensors: wrong number of tensors; expected 274, got 272"
DAMAGED = "tensor 'token_embd.weight' data is not within the file bounds, model is corrupted or incomplete"


def write_model(architecture, tensor):
    writer = gguf.GGUFWriter("m.gguf", architecture)
    for name in ("token_embd.weight", tensor):
        writer.add_tensor(name, np.zeros((2, 32), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def failure_of(complaint):
    program = Path("llama-server").absolute()
    program.write_text(f'#!/bin/sh\necho "llama_model_load: error loading model: {complaint}"\nexit 1\n')
    program.chmod(0o755)
    with pytest.raises(BackendError) as raised:
        start_explaining(Launcher(LaunchSpec(program=program, model=find_model("m.gguf"))), 30)
    return raised.value.failure


@pytest.mark.parametrize(
    ("architecture", "tensor", "complaint"),
    [
        ("gemma3", "v.blk.0.attn_q.weight", TOO_MANY),
        ("qwen3next", "blk.0.ssm_dt", "missing tensor 'blk.0.ssm_dt.bias'"),
        ("gptoss", "output.weight", "unknown model architecture: 'gptoss'"),
    ],
)
def test_a_file_in_ollamas_form_is_named_with_what_to_use(architecture, tensor, complaint):
    write_model(architecture, tensor)
    failure = failure_of(complaint)
    assert failure.summary.endswith("refused m.gguf, a GGUF in a form that only Ollama loads")
    assert (failure.detail, "--model OWNER/MODEL-GGUF" in failure.advice) == (complaint, True)


@pytest.mark.parametrize(
    ("architecture", "tensor", "complaint"),
    [
        ("gemma3", "v.blk.0.attn_q.weight", DAMAGED),
        ("gemma3", "v.blk.0.attn_q.weight", "unable to allocate CUDA0 buffer"),
        ("gemma3", "output.weight", TOO_MANY),
        ("qwen3next", "blk.0.ssm_dt.bias", TOO_MANY),
        ("newer", "output.weight", "unknown model architecture: 'newer'"),
    ],
    ids=["damaged", "out of memory", "no mark", "a near miss", "too new for the build"],
)
def test_ollama_is_not_blamed_for_another_fault(architecture, tensor, complaint):
    write_model(architecture, tensor)
    assert failure_of(complaint).summary.endswith("did not start.")


def test_a_file_whose_head_is_cut_off_is_not_blamed_on_ollama():
    write_model("gemma3", "v.blk.0.attn_q.weight")
    Path("m.gguf").write_bytes(Path("m.gguf").read_bytes()[:90])
    assert failure_of(TOO_MANY).summary.endswith("did not start.")


def test_a_real_build_refuses_such_a_file(llama_cpp_bin):
    write_model("gptoss", "output.weight")
    (run,) = run_json(llama_cpp_bin / "llama-server", "--model", "m.gguf", status=3)["runs"]
    assert "only Ollama loads: unknown model architecture: 'gptoss'" in run["error"]
