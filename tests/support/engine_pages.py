"""What each engine answers to a GET, in the shapes that its source or its documents give."""

import hashlib
from typing import NamedTuple

OWNERS = {
    "llama.cpp": "llamacpp",
    "vllm": "vllm",
    "sonar": "aphrodite",
    "sglang": "sglang",
    "tabbyapi": "tabbyAPI",
    "exo": "exo",
    "strata": None,
    "aventail": "llama-swap",
    "llama-swap": "llama-swap",
    "koboldcpp": "koboldcpp",
    "mlx-lm": None,
    "lmstudio": "organization_owner",
}
TRAINED = 131072
OLD_OLLAMA, CURRENT_OLLAMA = "0.20.7", "0.40.15"
OLLAMAS = (OLD_OLLAMA, CURRENT_OLLAMA)


class Child(NamedTuple):
    """A model's build for one of a current Ollama's runners."""

    runner: str
    format: str
    quantisation: str = ""

    @property
    def digest(self):
        return hashlib.sha256(self.runner.encode()).hexdigest()

    def blob(self, model):
        return f"sha256-{hashlib.sha256(f'{model} {self.runner}'.encode()).hexdigest()}"

    @property
    def details(self):
        return {"format": self.format, "quantization_level": self.quantisation, "runner": self.runner}


MLX, LLAMACPP = Child("mlx", "safetensors", "nvfp4"), Child("llamacpp", "gguf", "Q4_K_M")


def pages(script):
    own = {"ollama": _ollama, "llama.cpp": _llama_cpp, "lmstudio": _lm_studio}.get(script.engine, _others)
    return {"/v1/models": {"data": _listing(script)}, **own(script), **script.more_pages}


def _listing(script):
    status = {"status": {"value": "loaded" if script.loaded else "unloaded"}}
    extra = {
        "vllm": {"max_model_len": script.context_length},
        "sglang": {"max_model_len": script.context_length},
        "exo": {"context_length": script.context_length},
        "aventail": status,
        "llama-swap": status,
        "transformers": status,
    }.get(script.engine, status if script.router else {})
    names = (*script.models, "not running") if script.engine in ("exo", "tabbyapi") else script.models
    names = [name for name in names for _ in script.children or [None]]
    return [{"id": name, "owned_by": OWNERS.get(script.engine, "library"), **extra} for name in names]


def _ollama(script):
    sizes = {} if script.on_gpu is None else {"size": 1000, "size_vram": 1000 * script.on_gpu}
    running = [{"name": name, "context_length": script.loaded_window, **sizes} for name in script.models]
    listed = [{"name": name, "digest": "d1"} for name in script.models]
    if script.children:
        listed = [row | _row_of(child) for row in listed for child in sorted(script.children, key=lambda c: c.digest)]
        running = [
            row | _row_of(child) | {"runner": child.runner, "context_length": context_length}
            for row in running
            for child, context_length in script.running.items()
        ]
    listed += [
        {"name": name, "digest": "c1", "size": 384, "remote_model": name, "remote_host": host}
        for name, host in script.cloud.items()
    ]
    return {
        "/api/version": {"version": script.version},
        "/api/tags": {"models": listed},
        "/api/ps": {"models": running if script.loaded else []},
        "/api/push": (405, b"405 method not allowed"),
    }


def _row_of(child):
    return {"digest": child.digest, "details": child.details}


def shown_child(script, child, model):
    """What a current Ollama adds to /api/show."""
    weights = f"/models/blobs/{child.blob(model)}" if child.format == "gguf" else model
    shown = {"details": child.details, "modelfile": f"FROM {weights}"}
    if len(script.children) > 1:
        shown["manifests"] = [
            {"digest": f"sha256:{each.digest}", "runner": each.runner, "format": each.format}
            | ({"selected": True} if each == child else {})
            for each in script.children
        ]
    return shown


def _llama_cpp(script):
    props = {"default_generation_settings": {"n_ctx": script.context_length}, "is_sleeping": not script.loaded}
    props |= {"model_path": script.model_path} if script.model_path else {}
    build = script.version if script.version.startswith("b") else "b9222"
    return {"/props": {"build_info": build, **props, **(script.router or {})}}


def _lm_studio(script):
    instances = {name: [{"id": name, "config": {"context_length": script.context_length}}] for name in script.models}
    new = [
        {"key": name, "max_context_length": TRAINED, "loaded_instances": instances[name] if script.loaded else []}
        for name in script.models
    ]
    state = (
        {"state": "loaded", "loaded_context_length": script.context_length}
        if script.loaded
        else {"state": "not-loaded"}
    )
    old = {"/api/v0/models": {"data": [{"id": name, "max_context_length": TRAINED, **state} for name in script.models]}}
    return old if script.version.startswith("0.3.") else old | {"/api/v1/models": {"models": new}}


def _others(script):
    name = script.models[0] if script.models else None
    imitated = {"default_generation_settings": {"n_ctx": script.context_length}}
    return {
        "vllm": {"/version": {"version": script.version}},
        "sonar": {"/version": {"version": script.version}},
        "tabbyapi": {
            "/v1/model": {"id": name, "parameters": {"max_seq_len": script.context_length}},
            "/props": imitated,
        },
        "exo": {"/ollama/api/ps": {"models": [{"name": name} for name in script.models]}},
        "strata": {
            "/health": {
                "service": "strata",
                "model": name,
                "max_context": script.context_length,
                "loaded": script.loaded,
            },
            "/props": {"build_info": f"Strata {script.version}", **imitated},
        },
        "llama-swap": {"/api/version": {"version": script.version}},
        "koboldcpp": {
            "/api/version": {"version": "0.7.0"},
            "/api/tags": {"models": [{"name": "koboldcpp", "digest": "b" * 64}]},
            "/api/v1/model": {"result": name},
            "/api/extra/version": {"result": "KoboldCpp", "version": script.version},
            "/api/extra/true_max_context_length": {"value": script.context_length},
        },
        "mlx-lm": {"/health": {"status": "ok"}, "/api/version": (404, b"Not Found")},
        "transformers": {"/openapi.json": {"paths": {"/load_model": {}, "/v1/responses": {}}}},
    }.get(script.engine, {})
