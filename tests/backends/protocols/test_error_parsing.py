"""How servers word a prompt that is too long. Each has a limit of 4096, and a prompt of 5000 or of 4000."""

import json

import pytest

from backends.model.observations import Refusal
from backends.protocols.error_parsing import parse_error

MAXIMUM = "This model's maximum context length is 4096 tokens. However,"
BOTH, WITH_REPLY, LIMIT, NEITHER = Refusal(5000, 4096), Refusal(4000, 4096), Refusal(None, 4096), Refusal()
OVERFLOWS = {
    "OpenAI": (f"{MAXIMUM} your messages resulted in 5000 tokens.", BOTH),
    "OpenAI, completions": (f"{MAXIMUM} you requested 4256 tokens (4000 in your prompt; 256 for the", WITH_REPLY),
    "OpenAI, tools": (f"{MAXIMUM} you requested 5000 tokens (44 in the messages, 4700 in the functions", LIMIT),
    "OpenAI, input": ("Input tokens exceed the configured limit of 4,096 tokens.", LIMIT),
    "OpenAI, bare": ("Your input exceeds the context window of this model.", NEITHER),
    "Anthropic": ("prompt is too long: 5000 tokens > 4096 maximum", BOTH),
    "Anthropic, reply": ("input length and `max_tokens` exceed context limit: 4000 + 256 > 4096", WITH_REPLY),
    "Bedrock": ("Input is too long for requested model.", NEITHER),
    "LiteLLM": ("litellm.ContextWindowExceededError: Model=m, Max Input Tokens=4096, Got=4871", LIMIT),
    "OpenRouter": (f"{MAXIMUM} you requested about 5127 tokens (4871 of text input, 256 in the output).", LIMIT),
    "Gemini": ("The input token count (5000) exceeds the maximum number of tokens allowed (4096).", BOTH),
    "Vertex": ("the input token count is 5000 but model only supports up to 4096.", BOTH),
    "Mistral": ("Prompt contains 5000 tokens, too large for model with 4096 maximum context length", BOTH),
    "xAI": ("This model's maximum prompt length is 4096 but the request contains 5000 tokens.", BOTH),
    "Groq": ("Please reduce the length of the messages or completion.", NEITHER),
    "TGI": ("`inputs` must have less than 4096 tokens. Given: 5000", BOTH),
    "TGI, reply": ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 4000 `inputs` tokens and", WITH_REPLY),
    "LM Studio": ("tokens to keep is greater than the context length (n_keep: 4500 >= n_ctx: 4096)", LIMIT),
    "TabbyAPI": ("Prompt length 5000 exceeds the available context size of 4096 tokens", BOTH),
    "TabbyAPI, older": ("Request length 4000 + 256 is greater than max_seq_len 4096", WITH_REPLY),
    "SGLang, pool": ("Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens).", BOTH),
    "SGLang, reply": (
        "Requested token count exceeds the model's maximum context length of 4096 tokens. You requested a total of "
        "4256 tokens: 4000 tokens from the input messages and 256 tokens for the completion.",
        WITH_REPLY,
    ),
    "vLLM": (f"{MAXIMUM} your prompt contains 5000 input tokens", BOTH),
    "vLLM, reply": (
        "'max_tokens' or 'max_completion_tokens' is too large: 256. This model's maximum context length is 4096 "
        "tokens and your request has 4000 input tokens (256 > 4096 - 4000).",
        WITH_REPLY,
    ),
    "vLLM, stopped counting": (f"{MAXIMUM} your prompt contains at least 3841 input tokens", LIMIT),
    "vLLM, passed": ("You passed 3841 input tokens. However, the model's context length is only 4096 tokens", LIMIT),
    "vLLM, characters": (
        f"{MAXIMUM} you requested 256 output tokens and your prompt contains 900000 characters (more than 491520 "
        "characters, which is the upper bound for 3840 input tokens).",
        LIMIT,
    ),
    "vLLM, engine": ("The decoder prompt (length 5000) is longer than the maximum model length of 4096.", BOTH),
    "Ollama, MLX": ("input length (5000 tokens) exceeds the model's maximum context length (4096 tokens)", BOTH),
    "llama-server, proxied": ("request (5000 tokens) exceeds the available context size (4096 tokens)", BOTH),
    "llama-server, slots": ("Context size has been exceeded.", Refusal(cache_full=True)),
    "no number": ("maximum context length is " + "9" * 5000, NEITHER),
}
OTHERS = [
    "max_tokens=5000 cannot be greater than max_model_len=4096. Please request fewer output tokens.",
    "max_tokens is too large: 5000. This model supports at most 4096 completion tokens.",
    "max_tokens (5000) exceeds the model's maximum context length (4096)",
    "`max_new_tokens` must be <= 4096. Given: 5000",
    "Request too large on tokens per minute (TPM): Limit 4096, Requested 5000. Reduce the length of the messages.",
    "Too many tokens, please wait before trying again.",
    "Invalid 'user': string too long. Expected a string with maximum length 64",
    "[{'type': 'missing', 'loc': ('body', 'model'), 'input': {'prompt': 'What is your maximum context length?'}}]",
]


def refusal_in(message, status=400):
    return parse_error(json.dumps({"error": {"message": message}}).encode(), status).refusal


@pytest.mark.parametrize("server", OVERFLOWS)
def test_an_overflow_has_the_right_counts_or_none(server):
    message, refusal = OVERFLOWS[server]
    assert refusal_in(message) == refusal_in(message, None) == refusal
    # A gateway passes the error on as a string, and one written in Go escapes it further.
    inner = json.dumps({"message": message}).replace(">", r"\u003e").replace("<", r"\u003c")
    wrapped = {"error": {"message": "Provider returned error", "metadata": {"raw": inner}}}
    assert parse_error(json.dumps(wrapped).encode(), 400).refusal == refusal


@pytest.mark.parametrize("message", OTHERS)
def test_another_limit_is_no_overflow(message):
    assert refusal_in(message) is None


def test_a_busy_server_has_refused_no_length():
    assert refusal_in("Please reduce the length of the messages.", 429) is None
