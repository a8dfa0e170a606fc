"""Which settings a server reads from a request. Servers drop a key that they do not know, without a word."""

from backends.engines.table import ENGINES, LLAMA_CPP, OLLAMA, SGLANG, SONAR, TABBY, VLLM, Engine
from backends.protocols.ollama import TOP_LEVEL


def _keys(text: str) -> frozenset[str]:
    return frozenset(text.split())


_OPENAI = _keys(
    "max_tokens temperature top_p seed stop presence_penalty frequency_penalty reasoning reasoning_effort logprobs "
    "top_logprobs tools response_format stream_options"
)
_SAMPLERS = _keys("top_k min_p repeat_penalty")
_VLLM = _keys("ignore_eos min_tokens logit_bias n stop_token_ids skip_special_tokens chat_template_kwargs tool_choice")
_OLLAMA_OPTIONS = _keys(
    "max_tokens reasoning temperature top_p top_k min_p typical_p seed stop repeat_penalty repeat_last_n "
    "presence_penalty frequency_penalty num_ctx num_keep num_batch num_gpu main_gpu use_mmap num_thread "
    "draft_num_predict"
)
_READ = {
    OLLAMA.name: _OPENAI,
    LLAMA_CPP.name: _SAMPLERS
    | _keys(
        "typical_p top_n_sigma dynatemp_range dynatemp_exponent xtc_probability xtc_threshold repeat_last_n "
        "dry_multiplier dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers mirostat mirostat_tau "
        "mirostat_eta samplers min_keep n_keep n_discard n_probs post_sampling_probs ignore_eos logit_bias grammar "
        "json_schema cache_prompt id_slot lora tool_choice parallel_tool_calls chat_template_kwargs reasoning_format"
    ),
    **dict.fromkeys((VLLM.name, SONAR.name), _SAMPLERS | _VLLM | _keys("truncate_prompt_tokens cache_salt")),
    SGLANG.name: _SAMPLERS | _VLLM,
    TABBY.name: _SAMPLERS,
}
# Ollama 0.20.7 logs each of these as an invalid option.
_DROPPED_BY_OLLAMA = _keys(
    "mirostat mirostat_tau mirostat_eta tfs_z penalize_newline low_vram f16_kv use_mlock numa vocab_only logits_all "
    "ignore_eos"
)
_SET_AT_START = _keys(
    "context context_length ctx_size n_ctx max_model_len slots threads n_threads threads_batch batch n_batch ubatch "
    "micro_batch offload_to_the_cpu "
    "flash_attention kv_cache gpu_layers cpu_moe mmap no_mmap mlock tensor_split split_mode rope_freq_base "
    "rope_freq_scale rope_scaling cache_reuse tensor_parallel_size gpu_memory_utilization mem_fraction_static dtype"
) | {name for engine in ENGINES.values() for server_flag in engine.server_flags for name in server_flag.spellings}
_OLLAMA_NAMES = {"context": "num_ctx", "context_length": "num_ctx", "ctx_size": "num_ctx", "n_ctx": "num_ctx"}


def reads(engine: Engine, api: str, name: str) -> bool | None:
    """None where that is not known."""
    if api in TOP_LEVEL:
        if name in _OLLAMA_OPTIONS | TOP_LEVEL[api]:
            return True if engine is OLLAMA else None
        return False if name in _DROPPED_BY_OLLAMA.union(*TOP_LEVEL.values(), _SET_AT_START) else None
    if name in _OPENAI | _READ.get(engine.name, frozenset()):
        return True
    return False if engine.name in _READ and name in _SET_AT_START else None


def start_advice(engine: Engine, side: str, name: str) -> str:
    """What to type in place of a setting that is read only when a server starts."""
    if name not in _SET_AT_START:
        return ""
    keys = {
        server_flag.key
        for each in ENGINES.values()
        for server_flag in each.server_flags
        if name in server_flag.spellings
    }
    server_flag = next((server_flag for server_flag in engine.server_flags if server_flag.key in keys), None)
    if engine is OLLAMA and (key := _OLLAMA_NAMES.get(name) or (server_flag and server_flag.request_key)):
        return f"Ollama's name for it is {key}, as in --set {side}:{key}=VALUE."
    how = (
        f"{server_flag.variables[0]} set"
        if server_flag and engine is OLLAMA
        else max(server_flag.flags, key=len)
        if server_flag
        else "that option"
    )
    return f"Start the server with {how}; to compare two values, start two servers and give one as each side."
