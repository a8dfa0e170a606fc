"""The frames of a reply on each route, and their bytes."""

import json


def sse(*frames, end="\n"):
    texts = (frame if isinstance(frame, str) else json.dumps(frame, ensure_ascii=False) for frame in frames)
    return "".join(f"data: {text}{end}{end}" for text in texts).encode()


def lines(*frames, end="\n"):
    return "".join(json.dumps(frame, ensure_ascii=False) + end for frame in frames).encode()


def encoded(route, *frames, end="\n"):
    return (lines if route.startswith("/api/") else sse)(*frames, end=end)


def opening(route, read, cached=None):
    if route == "/v1/messages":
        usage = {"input_tokens": read and read - (cached or 0), "cache_read_input_tokens": cached, "output_tokens": 1}
        return [{"type": "message_start", "message": {"usage": usage}}, {"type": "ping"}]
    return [] if route.startswith("/api/") else [{"choices": [{"delta": {"role": "assistant", "content": None}}]}]


def piece(route, text, thought=False):
    kind = "thinking" if thought else "text"
    return {
        "/api/chat": {"message": {"thinking" if thought else "content": text}, "done": False},
        "/api/generate": {"thinking" if thought else "response": text, "done": False},
        "/v1/chat/completions": {"choices": [{"delta": {"reasoning_content" if thought else "content": text}}]},
        "/v1/completions": {"choices": [{"text": text}]},
        "/v1/messages": {"type": "content_block_delta", "delta": {"type": f"{kind}_delta", kind: text}},
    }[route]


def ending(route, read, written, reason="stop", cached=None):
    if route.startswith("/api/"):
        counts = {"prompt_eval_count": read, "eval_count": written, "prompt_eval_cached_count": cached}
        return [{"done": True, "done_reason": reason, **counts}]
    if route == "/v1/messages":
        delta = {"stop_reason": "end_turn" if reason == "stop" else "max_tokens"}
        usage = {"input_tokens": read and read - (cached or 0), "output_tokens": written}
        return [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]
    usage = {"prompt_tokens": read, "completion_tokens": written, "prompt_tokens_details": {"cached_tokens": cached}}
    return [{"choices": [{"delta": {}, "finish_reason": reason}]}, {"choices": [], "usage": usage}, "[DONE]"]
