"""A server on loopback that speaks as each engine does, at times and with faults that a test chooses.

Its tokens are bytes, and it hands out the vocabulary that says so.
"""

import contextlib
import json
import os
import socket
import struct
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import frames
from tests.support.engine_pages import CURRENT_OLLAMA, LLAMACPP, OLD_OLLAMA, TRAINED, pages, shown_child
from tests.support.vocabularies import SPELLING

WAIT_S = 30
BYTE_TOKENS = [SPELLING[byte] for byte in range(256)]


def render(messages, tools=()):
    """Messages and tools in any API's shape give the same text. Tools come first, as in many templates."""
    offered = "".join(f"<tools>{_compact(_function(tool))}\n" for tool in tools or ())
    return offered + "".join(map(_turn, messages)) + "<assistant>"


def _compact(value):
    return json.dumps(json.loads(value) if isinstance(value, str) else value, separators=(",", ":"), ensure_ascii=False)


def _function(tool):
    tool = tool.get("function", tool)
    return [tool.get("name"), tool.get("description", ""), tool.get("parameters", tool.get("input_schema"))]


def _text(content):
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content or () if "text" in part)


def _turn(message):
    parts = message["content"] if isinstance(message.get("content"), list) else []
    results = [part for part in parts if part.get("type") == "tool_result"]
    answered = "".join(f"<tool>{_text(part.get('content'))}\n" for part in results)
    calls = [call["function"] for call in message.get("tool_calls", ())]
    calls += [part for part in parts if part.get("type") == "tool_use"]
    called = "".join(f"<call>{call['name']}{_compact(call.get('arguments', call.get('input')))}" for call in calls)
    said = f"<{message['role']}>{_text(message.get('content'))}{called}\n"
    return answered if results and results == parts else answered + said


def _from_items(items):
    messages = []
    for item in items:
        if item.get("type") == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            messages[-1].setdefault("tool_calls", []).append({"function": item})
        elif item.get("type") == "function_call_output":
            messages.append({"role": "tool", "content": item["output"]})
        elif "role" in item:
            messages.append(dict(item))
    return messages


def tokens_in(text):
    return len(text.encode())


@dataclass
class Exchange:
    route: str
    body: dict
    headers: dict
    received_t: float
    turn_t: float = 0
    chunk_times: list = field(default_factory=list)
    hung_up: threading.Event = field(default_factory=threading.Event)

    @property
    def messages(self):
        system = [{"role": "system", "content": self.body[k]} for k in ("system", "instructions") if k in self.body]
        messages = self.body.get("messages") or _from_items(self.body.get("input", ()))
        return [*system, *(messages or [{"role": "user", "content": self.body["prompt"]}])]

    @property
    def tools(self):
        return self.body.get("tools")

    @property
    def raw(self):
        return self.body.get("raw") or self.route == "/v1/completions"

    @property
    def max_tokens(self):
        given = (
            self.body.get("max_tokens") or self.body.get("max_completion_tokens") or self.body.get("max_output_tokens")
        )
        return given or self.body.get("options", {}).get("num_predict", sys.maxsize)


@dataclass
class Scripted:
    engine: str = "ollama"
    version: str = OLD_OLLAMA
    """CURRENT_OLLAMA brings that release's rows, runners and way of truncating."""
    models: tuple = ("m",)
    children: tuple = ()
    """Of each of a current Ollama's models, the preferred one first. By default, one for llama.cpp."""
    cloud: dict = field(default_factory=dict)
    """More models that Ollama lists, each with the host that it sends their requests to."""
    context_length: int = 4096
    chunks: tuple = ("One", " two", " three", " four")
    reasoning: tuple = ()
    calls: tuple = ()
    """Sent after the text, each as a name and the pieces of its arguments. Ollama sends a call whole."""
    renders_tools: bool = True
    tokens_per_chunk: int = 1
    """Each chunk's text is sent this many times over."""
    hidden_tokens: int = 0
    first_after_s: float = 0.01
    gap_s: float = 0.005
    loaded: bool = True
    loading_answers: int = 0
    on_gpu: float | None = None
    """The share of the model that Ollama says is in VRAM."""
    quantisation: str = ""
    capabilities: tuple = ("completion",)
    on_waking: object = lambda *_: None
    before_reply: object = None
    """Called with each exchange, to change the script from run to run."""
    key: str | None = None
    unknown_keys: tuple = ()
    """Refused with 422, as a strict server does."""
    overflow: str | dict | None = None
    """cut, cut_under, halve or refuse, or one of those by route; by default, what the engine does."""
    answer: object = None
    """Maps the text that was read to a reply, in place of `chunks`."""
    predict: object = None
    """Maps the text that was read to the reply's tokens as `Position`s, whose lists are sent when asked for."""
    opening: str = ""
    """What its chat template puts first."""
    report: object = None
    """Maps the true prompt count to the one that is reported."""
    cached: int | None = None
    has_vocabulary: bool = True
    shown: bytes | None = None
    """Another vocabulary, as the whole answer of /api/show."""
    hold_at: int | None = None
    """Waits for `release` before this chunk."""
    die_at: int | None = None
    failure: tuple | None = None
    """A status and a body."""
    wire: object = None
    """Called with the handler, to write the whole answer to a run itself."""
    redirect: str | None = None
    """Where every request is sent on to."""
    model_path: str = ""
    router: dict | None = None
    """What a llama-server that is a router adds to its /props."""
    more_pages: dict = field(default_factory=dict)
    """By route: a page, a status and a body, or None for one that the server lacks."""
    base: str = "/v1"
    """Where it has the routes that are usually under /v1."""
    tls: object = None
    """An SSL context."""
    port: int = 0
    slots: int = 64

    def __enter__(self):
        self.exchanges, self.routes, self.headers, self.posts = [], [], [], []
        if (self.engine, self.version) == ("ollama", CURRENT_OLLAMA):
            self.children = self.children or (LLAMACPP._replace(quantisation=self.quantisation),)
            self.overflow = self.overflow or "halve"
        self.running = dict.fromkeys(self.children[:1] if self.loaded else (), self.context_length)
        self.release = threading.Event()
        self.holding = threading.Event()
        self.loaded_window = self.context_length
        self.wakings = self.unloads = 0
        self.slot = threading.Semaphore(self.slots)
        self._http = ThreadingHTTPServer(("127.0.0.1", self.port), type("Handler", (Handler,), {"script": self}))
        self._http.handle_error = lambda *_: None
        self.port = self._http.server_port
        if self.tls:
            self._http.socket = self.tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"
        self._stopping = threading.Event()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        return self

    def _listen(self):
        """`serve_forever` would have to poll in order to notice a stop."""
        while not self._stopping.is_set():
            self._http.handle_request()

    def __exit__(self, *_):
        self.release.set()
        self._stopping.set()
        if self._listener.is_alive():
            socket.create_connection(self._http.server_address).close()
            self._listener.join()
        self._http.server_close()

    def render(self, exchange, messages=None):
        return self.opening + render(messages or exchange.messages, exchange.tools if self.renders_tools else ())

    def child_for(self, body):
        """None where the request names a runner that the model has no child for."""
        return next((child for child in self.children if body.get("runner") in (None, child.runner)), None)

    @property
    def runs(self):
        """The exchanges that were not probes."""
        return [exchange for exchange in self.exchanges if exchange.max_tokens > 1]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    script: Scripted

    def log_message(self, *_):
        pass

    def version_string(self):
        return "" if self.script.engine == "llama-swap" else super().version_string()

    def parse_request(self):
        parsed, base = super().parse_request(), self.script.base
        if parsed and base != "/v1":
            self.path = "/v1" + self.path.removeprefix(base) if self.path.startswith(base) else "/nowhere"
        return parsed

    def answer(self, status, body, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def admitted(self):
        script = self.script
        script.routes.append(self.path)
        script.headers.append(dict(self.headers))
        if script.redirect:
            self.answer(307, b"", Location=script.redirect + self.path)
        elif script.loading_answers:
            script.loading_answers -= 1
            self.answer(503, {"error": {"message": "Loading model", "type": "unavailable_error"}})
        elif script.key and self.headers["Authorization"] != f"Bearer {script.key}":
            self.answer(401, {"error": {"message": f"Bad key: {self.headers['Authorization']}"}})
        else:
            return True
        return False

    def do_GET(self):
        if not self.admitted():
            return
        page = pages(self.script).get(self.path.partition("?")[0])
        if self.script.router and "model=" in self.path and not self.script.loaded:
            self.answer(400, {"error": {"message": "model is not loaded"}})
        elif isinstance(page, tuple):
            self.answer(*page)
        else:
            # LM Studio answers 200 to any route.
            self.answer(200 if page or self.script.engine == "lmstudio" else 404, page or {"error": "not found"})

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        received_t = time.perf_counter()
        exchange = Exchange(self.path, json.loads(data), dict(self.headers), received_t)
        if not self.admitted():
            return
        self.script.posts.append(exchange)
        if not self.answer_as_ollama(exchange):
            self.answer_post(exchange, received_t)

    def embed(self, body):
        counts, limit = [tokens_in(text) for text in body["input"]], self.script.context_length
        if body.get("truncate") is False and max(counts) > limit:
            self.answer(400, {"error": "the input length exceeds the context length"})
        else:
            read = sum(min(count, limit) for count in counts)
            self.answer(200, {"embeddings": [[0.125] * 2000] * len(counts), "prompt_eval_count": read})

    def answer_as_ollama(self, exchange):
        """Answers a request to Ollama that generates nothing. False for any other request."""
        match self.script.engine, self.path.partition("?")[0]:
            case "ollama", "/api/show" | "/api/chat" | "/api/generate" if (
                self.script.children and not self.script.child_for(exchange.body)
            ):
                self.answer(404, {"error": f"no compatible manifest found for runners: {exchange.body['runner']}"})
            case "ollama", "/api/embed":
                self.embed(exchange.body)
            case "ollama", "/api/show":
                self.show(exchange.body)
            case "ollama", "/api/chat" if exchange.body.get("keep_alive") == 0:
                self.script.running.pop(self.script.child_for(exchange.body), None)
                self.script.loaded, self.script.unloads = bool(self.script.running), self.script.unloads + 1
                self.answer(200, {"done": True, "done_reason": "unload"})
            case "ollama", "/api/chat" if not exchange.body["messages"]:
                self.script.wakings += 1
                self.script.on_waking()
                self.answer(200, {"done": True, "done_reason": "load"})
            case "ollama", _ if exchange.body.get("_debug_render_only"):
                self.answer(
                    200, {"_debug_info": {"rendered_template": self.script.render(exchange, self.kept(exchange))}}
                )
            case _:
                return False
        return True

    def answer_post(self, exchange, received_t):
        match self.script.engine, self.path.partition("?")[0]:
            case "llama.cpp", "/apply-template":
                self.answer(200, {"prompt": self.script.render(exchange)})
            case "llama.cpp", "/tokenize":
                pieces = content if isinstance(content := exchange.body["content"], list) else [content]
                tokens = [token for each in pieces for token in (each.encode() if isinstance(each, str) else [each])]
                self.answer(200, {"tokens": tokens})
            case "vllm" | "sonar" | "sglang", "/tokenize":
                count = tokens_in(exchange.body.get("prompt") or self.script.render(exchange))
                self.answer(200, {"count": count, "max_model_len": self.script.context_length})
            case "tabbyapi", "/v1/token/encode":
                text = exchange.body["text"]
                text = text if isinstance(text, str) else render(text).removesuffix("<assistant>")
                self.answer(200, {"length": tokens_in(text)})
            case "strata", "/v1/messages/count_tokens":
                self.answer(200, {"input_tokens": tokens_in(self.script.render(exchange))})
            case ("llama.cpp", "/models/unload") | ("strata", "/unload"):
                self.script.loaded, self.script.unloads = False, self.script.unloads + 1
                self.answer(200, {"success": True})
            case ("ollama", "/api/chat" | "/api/generate") | (
                _,
                "/v1/chat/completions" | "/v1/completions" | "/v1/messages" | "/v1/responses",
            ):
                self.script.exchanges.append(exchange)
                try:
                    with self.script.slot:
                        exchange.turn_t = time.perf_counter() if self.script.slots == 1 else received_t
                        self.generate(exchange)
                except OSError:
                    exchange.hung_up.set()
            case _:
                self.answer(404, {"error": "not found"})

    def show(self, body):
        if body["model"] not in self.script.models:
            self.answer(404, {"error": "model not found"})
            return
        if self.script.shown and body.get("verbose"):
            self.answer(200, self.script.shown)
            return
        # The one merge is of two bytes that UTF-8 never holds.
        tokens = [*BYTE_TOKENS, BYTE_TOKENS[254] + BYTE_TOKENS[255]]
        info = {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "merges": [" ".join(BYTE_TOKENS[254:])]}
        given = body.get("verbose") and self.script.has_vocabulary
        info = {f"tokenizer.ggml.{key}": value for key, value in info.items() if given}
        details = {"quantization_level": self.script.quantisation}
        shown = {"model_info": info, "details": details, "capabilities": self.script.capabilities}
        if child := self.script.child_for(body):
            info |= {"general.architecture": "llama", "llama.context_length": TRAINED}
            shown |= shown_child(self.script, child, body["model"])
        self.answer(200, shown)

    def kept(self, exchange):
        """Loads the model, and drops old messages, as Ollama does."""
        script, messages = self.script, list(exchange.messages)
        script.loaded, script.loaded_window = (
            True,
            exchange.body.get("options", {}).get("num_ctx", script.context_length),
        )
        if child := script.child_for(exchange.body if exchange.route.startswith("/api/") else {}):
            script.running[child] = script.loaded_window
            # MLX's runner lists that context length, and reads on past it.
            if child.runner == "mlx":
                script.loaded_window = TRAINED
        while script.engine == "ollama" and exchange.body.get("truncate", True):
            old = [message for message in messages[:-1] if message["role"] != "system"]
            if not old or tokens_in(script.render(exchange, messages)) <= script.loaded_window:
                break
            messages.remove(old[0])
        return messages

    def generate(self, exchange):
        script = self.script
        text, context_length = script.render(exchange, self.kept(exchange)).encode(), script.loaded_window
        text = exchange.body["prompt"].encode() if exchange.raw else text
        count = len(text)
        if script.before_reply:
            script.before_reply(exchange)
        overflow = script.overflow.get(exchange.route) if isinstance(script.overflow, dict) else script.overflow
        overflow = overflow or ("refuse" if script.engine in ("llama.cpp", "vllm") else "cut")
        if unknown := [key for key in script.unknown_keys if key in exchange.body]:
            self.answer(422, {"detail": f"Unexpected keys in the request: {unknown}"})
        elif script.wire:
            self.close_connection = True
            script.wire(self)
        elif script.failure:
            self.answer(*script.failure)
        elif not exchange.body.get("stream"):
            choice = {"message": {"role": "assistant", "content": script.chunks[0]}, "finish_reason": "length"}
            self.answer(200, {"choices": [choice], "usage": {"prompt_tokens": count, "completion_tokens": 1}})
        elif count >= context_length and overflow == "refuse":
            error = {"type": "exceed_context_size_error", "n_prompt_tokens": count, "n_ctx": context_length}
            error = {"error": {"message": "the request exceeds the available context size", **error}}
            self.answer(400, {"error": json.dumps(error)} if script.engine == "ollama" else error)
        else:
            kept = {"cut_under": context_length - 1, "halve": context_length - (context_length - 4) // 2}.get(
                overflow, context_length
            )
            if count >= context_length:
                text = text[:4] + text[count - kept + 4 :]
            chunks = (script.answer(text.decode(errors="ignore")),) if script.answer else script.chunks
            positions = script.predict(text.decode(errors="ignore")) if script.predict else ()
            chunks = [each.token.decode() for each in positions] or chunks
            self.stream(exchange, script.report(len(text)) if script.report else len(text), chunks, positions)

    def stream(self, exchange, read, chunks, positions=()):
        script, native = self.script, exchange.route.startswith("/api/")
        self.send_response(200)
        self.send_header("Content-Type", "application/x-ndjson" if native else "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        texts = [(text, True) for text in script.reasoning] + [(text, False) for text in chunks]
        pieces = [frames.piece(exchange.route, text * script.tokens_per_chunk, thought) for text, thought in texts]
        for frame, position in zip(pieces[len(script.reasoning) :], positions, strict=False):
            if exchange.body.get("logprobs"):
                frames.add_logprobs(exchange.route, frame, position)
        for index, (name, *arguments) in enumerate(script.calls):
            whole = script.engine == "ollama"
            pieces += frames.call(exchange.route, index, name, ["".join(arguments)] if whole else arguments, whole)
        sent = pieces[: exchange.max_tokens]
        for frame in frames.opening(exchange.route, read, script.cached):
            self.frame(exchange, frame)
        for index, frame in enumerate(sent):
            if index == script.hold_at:
                script.holding.set()
                self.hold(exchange)
            if index == script.die_at:
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.close_connection = True
                return
            time.sleep(max(0, exchange.turn_t + script.first_after_s + index * script.gap_s - time.perf_counter()))
            self.frame(exchange, frame, exchange.chunk_times)
        written = len(sent) * script.tokens_per_chunk + script.hidden_tokens
        reason = "length" if sent != pieces else "tool_calls" if script.calls and not native else "stop"
        for frame in frames.ending(exchange.route, read, written, reason, script.cached):
            self.frame(exchange, frame)
        self.wfile.write(b"0\r\n\r\n")

    def hold(self, exchange):
        deadline = time.monotonic() + WAIT_S
        while not self.script.release.wait(0.01) and time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                if not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                    raise ConnectionResetError

    def frame(self, exchange, content, times=None):
        if exchange.route == "/v1/chat/completions" and isinstance(content, dict):
            content = {"object": "chat.completion.chunk", **content}
        data = frames.encoded(exchange.route, content)
        data = b"%x\r\n%s\r\n" % (len(data), data)
        if times is not None:
            times.append(time.perf_counter())
        self.wfile.write(data)


if __name__ == "__main__":
    # PORT and a model's name; SCRIPT holds any other fields, as JSON.
    with Scripted("llama.cpp", port=int(sys.argv[1]), models=sys.argv[2:3], **json.loads(os.getenv("SCRIPT", "{}"))):
        print("ready to serve", flush=True)
        threading.Event().wait()
