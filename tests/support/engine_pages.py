"""What each engine answers to a GET, in the shapes that its source or its documents give."""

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
    return [{"id": name, "owned_by": OWNERS.get(script.engine, "library"), **extra} for name in names]


def _ollama(script):
    sizes = {} if script.on_gpu is None else {"size": 1000, "size_vram": 1000 * script.on_gpu}
    running = [{"name": name, "context_length": script.loaded_window, **sizes} for name in script.models]
    return {
        "/api/version": {"version": script.version},
        "/api/tags": {"models": [{"name": name, "digest": "d1"} for name in script.models]},
        "/api/ps": {"models": running if script.loaded else []},
        "/api/push": (405, b"405 method not allowed"),
    }


def _llama_cpp(script):
    props = {"default_generation_settings": {"n_ctx": script.context_length}, "is_sleeping": not script.loaded}
    props |= {"model_path": script.model_path} if script.model_path else {}
    return {"/props": {"build_info": "b9222", **props, **(script.router or {})}}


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
