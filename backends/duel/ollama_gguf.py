"""Starts a server of llmduel's own, and says so when llama-server refuses a GGUF in a form that only Ollama loads.

It takes two signs: the log complains of the file's layout, and the file bears a mark of Ollama's converter.
"""

import re
from pathlib import Path

from backends.engines.target import ManagedServer
from backends.launch.launcher import Launcher
from backends.model.errors import BackendError, LlmduelError
from backends.tokens.gguf_file import read_layout

_WRONG_LAYOUT = re.compile(
    r"error loading model: (.*(?:unknown model architecture|wrong number of tensors|key not found in model"
    r"|wrong array length|has wrong (?:shape|type)|missing tensor).*)"
)
_OWN_ARCHITECTURES = {"deepseekocr", "glm4moelite", "glmocr", "gptoss", "nemotron_h_omni", "olmo3", "qwen25vl"}
"""llama.cpp knows these models under other names."""
_PACKED_IN = r"(v|a|mm|mtp)\..*"
"""Tensors for images, audio or drafts, which llama.cpp wants in a file of their own or under other names."""
_MARKS = {
    **dict.fromkeys(("gemma3n", "gemma4", "llama4", "qwen3vl", "qwen3vlmoe"), _PACKED_IN),
    **dict.fromkeys(("qwen35", "qwen35moe", "qwen3next"), rf"{_PACKED_IN}|.*\.ssm_dt"),
    "gemma3": rf"{_PACKED_IN}|gemma3\.rope\.(global|local)\.freq_base",
    "laguna": r".*\.attn_g\.weight|laguna\.rope\.swa\..*",
    "mistral3": rf"{_PACKED_IN}|mistral3\.rope\.scaling(_beta|\.beta_fast)",
    "nemotron_h_moe": rf"{_PACKED_IN}|.*\.ffn_latent_in\..*",
}
"""By architecture, the names of tensors and keys that only Ollama's files have."""


def start_explaining(managed: ManagedServer, timeout_s: float) -> float | None:
    """Starts the server and returns what `ManagedServer.start` does. It blocks until the server is up."""
    try:
        return managed.start(timeout_s)
    except BackendError:
        model = managed.spec.model if isinstance(managed, Launcher) and not managed.spec.launch.model_store else None
        complaint = _WRONG_LAYOUT.search(managed.log())
        if not (model and complaint and _in_ollamas_form(model.gguf)):
            raise
        name = model.name if model.manifest else model.gguf.name
        raise BackendError(
            f"{managed.title} refused {name}, a GGUF in a form that only Ollama loads",
            "Use a GGUF that was made for llama.cpp, such as --model OWNER/MODEL-GGUF:Q4_K_M from Hugging Face.",
            complaint[1].strip(),
        ) from None


def _in_ollamas_form(path: Path) -> bool:
    try:
        architecture, names = read_layout(path)
    except (OSError, ValueError, LlmduelError):
        return False
    if mark := _MARKS.get(architecture):
        return any(re.fullmatch(mark, name) for name in names)
    return architecture in _OWN_ARCHITECTURES
