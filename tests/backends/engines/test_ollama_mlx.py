"""An MLX model, as Ollama's source describes one."""

import pytest

from backends.analysis.prompts.lost_text import losses
from backends.analysis.prompts.truncation import check_prompt
from backends.sensors.server_location import ServerLocation
from tests.support.driving import play, target
from tests.support.scripted import Handler

SHOWN = {
    "modelfile": "FROM qwen:latest",
    "details": {"format": "safetensors"},
    "model_info": {"general.architecture": "qwen3", "qwen3.context_length": 32768},
}


@pytest.fixture
def mlx(serve, monkeypatch):
    monkeypatch.setattr(Handler, "show", lambda handler, _: handler.answer(200, SHOWN))
    return serve(models=("qwen:latest",), context_length=512, report=lambda _: 900)


def test_it_reads_past_the_context_length_that_is_listed(mlx):
    run = play(mlx, mlx, "word " * 900).runs[0]
    assert (check_prompt(run).context, losses(run)) == (32768, [])


def test_its_runner_is_looked_for_by_the_listed_name(mlx, monkeypatch):
    looked_for = set()

    def location(address, program, weights, **keys):
        looked_for.add(weights)
        return ServerLocation(address, program, weights, **keys)

    monkeypatch.setattr("backends.sensors.server_location.ServerLocation", location)
    play(target(mlx, model="Qwen"), mlx)
    assert looked_for == {"qwen:latest"}
