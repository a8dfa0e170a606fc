"""An OpenAI-compatible server on PyTorch and transformers, with random weights in a real model's shape.

Arguments: the shape, and the device. It prints JSON lines: its port once it is ready, then the times of each reply.
A prompt's tokens are its bytes, and a reply always runs to `max_tokens`.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
_SHAPES = {
    "8b": ((4096, 14336, 32, 32, 8), 128256),  # Llama 3.1 8B
    "1b": ((2048, 8192, 16, 32, 8), 128256),  # Llama 3.2 1B
    "tiny": ((256, 512, 8, 4, 2), 1024),
}


def build_model(shape, device):
    sizes, vocabulary = _SHAPES[shape]
    config = LlamaConfig(
        **dict(zip(_SIZES, sizes, strict=True)),
        vocab_size=vocabulary,
        max_position_embeddings=8192,
        tie_word_embeddings=shape == "1b",
    )
    torch.manual_seed(0)
    torch.set_num_threads(1)
    # cuDNN's attention plans anew for each length, which leaves the GPU idle at every token.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(
            config, dtype=torch.float32 if device == "cpu" else torch.bfloat16
        ).eval()


@torch.inference_mode()
def generate(model, prompt, count):
    tokens, cache = torch.tensor([list(prompt)], device=model.device), None
    for _ in range(count):
        output = model(input_ids=tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        tokens, cache = output.logits.argmax(dim=-1), output.past_key_values
        yield tokens.item()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path != "/v1/models":
            self.send_error(404)
            return
        self._begin("application/json")
        listed = {"id": self.server.name, "object": "model"}
        self.wfile.write(json.dumps({"object": "list", "data": [listed]}).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/v1/chat/completions":
            self.send_error(404)
            return
        self._begin("text/event-stream")
        self.server.worker.submit(self._reply, json.loads(body)).result()

    def _begin(self, content_type):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def _reply(self, request):
        prompt = "\n".join(message["content"] for message in request["messages"]).encode()
        count = request.get("max_tokens") or request.get("max_completion_tokens") or 256
        times = []
        try:
            for token in generate(self.server.model, prompt, count):
                times.append(time.perf_counter())
                self._send(choices=[{"index": 0, "delta": {"content": f" w{token}"}}])
            usage = {"prompt_tokens": len(prompt), "completion_tokens": count}
            self._send(choices=[{"index": 0, "delta": {}, "finish_reason": "length"}], usage=usage)
            self.wfile.write(b"data: [DONE]\n\n")
        except ConnectionError:
            return
        print(json.dumps({"first_t": times[0], "last_t": times[-1], "tokens": count}), flush=True)

    def _send(self, **fields):
        chunk = {"object": "chat.completion.chunk", "model": self.server.name, **fields}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


def main(shape, device):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.name, server.model = f"random-{shape}", build_model(shape, device)
    # One thread runs the model, as each new one would have CUDA set aside more memory.
    server.worker = ThreadPoolExecutor(1)
    server.worker.submit(lambda: list(generate(server.model, b"Warm up.", 4))).result()
    print(json.dumps({"port": server.server_port, "parameters": server.model.num_parameters()}), flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
