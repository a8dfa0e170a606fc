"""The demo's two servers: released Ollama builds that differ in version and in context length."""

from backends.launch.builds import Build
from backends.launch.hub import HubModel
from backends.launch.models import Model
from backends.launch.spec import LaunchSpec
from backends.prompts.builtin import vault_prompt

SMALL_MODEL = HubModel("HuggingFaceTB/SmolLM2-135M-Instruct")
OVERFLOW_PROMPT = vault_prompt(sentences=55)


def demo_specs() -> list[LaunchSpec]:
    """A's context is short so that a prompt can overflow it, and still be read in seconds on a laptop's CPU."""
    model = Model("smollm2:135m", SMALL_MODEL.path, hub=SMALL_MODEL)
    return [
        LaunchSpec(Build("ollama", "0.17.7"), model=model, context=512, cpu_only=True),
        LaunchSpec(Build("ollama", "0.20.7"), model=model, context=2048, cpu_only=True),
    ]
