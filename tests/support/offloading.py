"""A scripted Ollama that has part of its model on the CPU, unless a request lowers its context length."""

from tests.support.clock import paced

_GAP_S = 0.008


def divided_ollama(serve, gain=4, on_gpu=0.75):
    """`serve` is the fixture. `gain` multiplies its speed at a context length of 8,192."""

    def load(exchange):
        fits = exchange.body.get("options", {}).get("num_ctx") == 8192
        server.on_gpu = 1 if fits else on_gpu
        server.more_pages = paced(_GAP_S / gain if fits else _GAP_S)["more_pages"]

    server = serve(context_length=32768, on_gpu=on_gpu, chunks=("word ",) * 8, before_reply=load, **paced(_GAP_S))
    return server
