"""Which settings a server reads from a request. Servers drop a key that they do not know, without a word."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

from backends.engines.engine import Engine, keys
from backends.engines.target import DEFAULT_SETTINGS, Target
from backends.model.errors import UsageError
from backends.model.requests import Prompt, Settings
from backends.model.setup import Setup, SetupKey
from backends.protocols.anthropic import MESSAGES, MESSAGES_COUNTED_LAST
from backends.protocols.ollama import CHAT, GENERATE, TOP_LEVEL
from backends.protocols.openai import COMPLETIONS, OPENAI_CHAT
from backends.protocols.responses import RESPONSES

APIS = {api.name: api for api in (CHAT, GENERATE, OPENAI_CHAT, COMPLETIONS, MESSAGES, RESPONSES)}

# Without these a request would not be the same request, so a server that refuses one has failed.
_ESSENTIAL_KEYS = {"model", "messages", "system", "prompt", "stream", "max_tokens"}
_ESSENTIAL_KEYS |= {"input", "instructions", "max_output_tokens"}
_ESSENTIAL_KEYS |= {"tools", "tool_choice", "response_format", "output_config", "text"}
_STANDARD_KEYS = {"temperature", "top_p", "seed", "presence_penalty", "frequency_penalty", "stream_options"}
_OPENAI_KEYS = keys(
    "max_tokens temperature top_p seed stop presence_penalty frequency_penalty reasoning reasoning_effort logprobs "
    "top_logprobs tools response_format stream_options"
)
_NATIVE_OPTIONS = keys(
    "max_tokens reasoning temperature top_p top_k min_p typical_p seed stop repeat_penalty repeat_last_n "
    "presence_penalty frequency_penalty num_ctx num_keep num_batch num_gpu main_gpu use_mmap num_thread "
    "draft_num_predict"
)
"""Those of Ollama's API, which other engines speak too."""
# Ollama 0.20.7 logs each of these as an invalid option.
_INVALID_OPTIONS = keys(
    "mirostat mirostat_tau mirostat_eta tfs_z penalize_newline low_vram f16_kv use_mlock numa vocab_only logits_all "
    "ignore_eos"
)
_CONTEXT_NAMES = keys("context context_length ctx_size n_ctx")
_SET_AT_START = _CONTEXT_NAMES | keys(
    "max_model_len slots threads n_threads threads_batch batch n_batch ubatch micro_batch offload_to_the_cpu "
    "flash_attention kv_cache gpu_layers cpu_moe mmap no_mmap mlock tensor_split split_mode rope_freq_base "
    "rope_freq_scale rope_scaling cache_reuse tensor_parallel_size gpu_memory_utilization mem_fraction_static dtype"
)
_log = logging.getLogger(__name__)


class RequestBuilder:
    """Makes one side's request bodies, and knows which of their settings take effect."""

    def __init__(self, engine: Engine, target: Target, start_settings: Mapping[str, SetupKey]) -> None:
        self.engine = engine
        self.target = target
        # Only an engine's own API takes the settings that load a model, such as a context length.
        own_only = APIS[engine.apis[0]].native and not _OPENAI_KEYS.issuperset(target.chosen)
        saved = target.saved_api if target.saved_api in engine.apis and not own_only else None
        api = APIS[(engine.raw_api if target.raw else target.asked_api or saved) or engine.apis[0]]
        self.api = MESSAGES_COUNTED_LAST if api is MESSAGES and engine.guesses_opening_count else api
        self.refused_keys = engine.openai_refuses - self._keys_of(target.chosen)
        self._start_settings = dict.fromkeys(_SET_AT_START) | dict(start_settings)

    @property
    def given(self) -> Settings:
        return self.target.given

    @property
    def settings(self) -> Settings:
        return self.target.settings | ({"raw": True} if self.target.raw and self.api.native else {})

    def check_api(self) -> None:
        url = self.target.address.url
        if self.target.asked_api == "completions" and not self.target.raw:
            raise UsageError(f"The route given for {url} takes no chat template.", "Add --raw, or leave the route out.")
        if self.target.raw and not self.engine.raw_api:
            raise UsageError(
                f"{url} is {self.engine.title}, which has no route without a template.", "Leave out --raw."
            )
        if self.target.raw and self.target.api not in (None, self.engine.raw_api, *self.engine.apis[:1]):
            raise UsageError(f"--raw uses {self.api.route} on {url}.", "Leave out --api for this side.")
        if not self.target.raw and self.api.name not in (*self.engine.apis, self.target.address.api):
            raise UsageError(
                f"{url} is {self.engine.title}, which has no {self.api.route}.",
                f"Use --api {' or '.join(self.engine.apis)} for this side.",
            )

    def body(self, model: str, prompt: Prompt, overrides: Settings | None = None) -> dict[str, Any]:
        settings = self.settings | (overrides or {})
        body = self.api.body(self.engine.dialect, model, prompt, settings)
        return {key: value for key, value in body.items() if key not in self.refused_keys or key in prompt.extra}

    def keys_to_drop(self, body: dict[str, Any], server_error: bytes, saved_keys: Iterable[str] = ()) -> frozenset[str]:
        """Which of llmduel's own additions to leave out after an HTTP 400 or 422. The user's always stay."""
        if self.api.native:
            return frozenset()
        optional = body.keys() - _ESSENTIAL_KEYS - self._keys_of(self.target.chosen) - set(saved_keys)
        named = optional & set(re.findall(r"\w+", server_error.decode(errors="replace")))
        # An error may quote keys that it has nothing against, so those that matter most go last.
        choices = (named - _STANDARD_KEYS, named - {"temperature"}, named, optional - _STANDARD_KEYS)
        if dropped := frozenset(next(filter(None, choices), optional & {"stream_options"})):
            url = self.target.shown(self.target.address.url)
            _log.info("%s refused a request; it is sent again without %s", url, ", ".join(sorted(dropped)))
        return dropped

    def _keys_of(self, settings: Settings) -> set[str]:
        spelled = self.api.spelled
        return (
            {key for item in settings.items() for key in spelled(self.engine.dialect, *item)}
            if spelled
            else set(settings)
        )

    def takes(self, name: str, value: Any) -> bool:
        """False for a setting that the route has no place for, or that the server refused or is known to pass over."""
        if self.api.native:
            return True
        passed_over = name in self.engine.openai_ignores and not (name == "top_k" and self.api.name == MESSAGES.name)
        passed_over |= name in self.engine.passes_over.get(self.api.name, ())
        return not passed_over and not self.refused_keys >= self._keys_of({name: value})

    def _applies(self, name: str) -> bool | None:
        """None where nothing shows whether the server reads this setting."""
        if name == "num_ctx" and self.target.chosen.get(name) == self.target.context and self.target.managed:
            return True
        if not self.takes(name, self.target.settings[name]):
            return False
        return name not in self.given or self.reads(name)

    def reads(self, name: str) -> bool | None:
        """None where that is not known."""
        known = self.engine.reads is not None
        if self.api.native:
            if name in _NATIVE_OPTIONS | TOP_LEVEL[self.api.name]:
                return known or None
            return False if name in _INVALID_OPTIONS.union(*TOP_LEVEL.values(), self._start_settings) else None
        if name in _OPENAI_KEYS.union(self.engine.reads or ()):
            return True
        return False if known and name in self._start_settings else None

    @property
    def ignored(self) -> tuple[str, ...]:
        greedy = self.settings.get("temperature") == DEFAULT_SETTINGS["temperature"]
        no_effect = ("top_k", "min_p", "top_p", "seed") if greedy else ()
        return tuple(name for name in self.target.settings if self._applies(name) is False and name not in no_effect)

    @property
    def unconfirmed(self) -> tuple[str, ...]:
        return tuple(name for name in self.given if self._applies(name) is None)

    def refuse_start_settings(self, side: str, context_length: int | None, setup: Setup) -> None:
        """For what was given to this server, and can only be set when it starts."""
        target, place = self.target, f"{side.upper()} ({self.engine.title})"
        for name in target.chosen:
            if self._applies(name) is False and (advice := self._start_advice(side, name)):
                raise UsageError(f"{place} does not read {name} from a request.", advice)
        if "context" in target.strict and target.context != context_length:
            key = self.engine.context_key if self.api.native else None
            advice = self.engine.context_advice.format(n=target.context)
            if key:
                advice = f"Use --set {side}:{key}={target.context}."
            elif self.engine.context_key:
                advice += f" If the model's Modelfile has {self.engine.context_key}, change it there."
            elif self.engine.context_flag and setup.get(SetupKey.SLOTS) != 1:
                advice += " If you give --parallel, multiply that by the number of slots."
            raise UsageError(f"--context is for a server that llmduel starts, and {place} is already running.", advice)
        if "slots" in target.strict and target.slots != setup.get(SetupKey.SLOTS):
            raise UsageError(
                f"--slots is for a server that llmduel starts, and {place} is already running.",
                self._start_advice(side, "slots"),
            )

    def _start_advice(self, side: str, name: str) -> str:
        """What to type in place of a setting that is read only when a server starts."""
        if name not in self._start_settings:
            return ""
        engine = self.engine
        flag = next((flag for flag in engine.server_flags if flag.key is self._start_settings[name]), None)
        if key := engine.context_key if name in _CONTEXT_NAMES else flag and flag.request_key:
            return f"{engine.title}'s name for it is {key}, as in --set {side}:{key}=VALUE."
        if flag and self.target.managed:
            if engine.set_by_variables:
                return f"Give --env {side}:{flag.variables[0]}=VALUE."
            return f"Give it in --args, as in --args {side}:'{max(flag.flags, key=len)} ...'."
        how = "that option"
        if flag:
            how = f"{flag.variables[0]} set" if engine.set_by_variables else max(flag.flags, key=len)
        return f"Start the server with {how}; to compare two values, start two servers and give one as each side."
