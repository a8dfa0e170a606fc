"""How far each client's figures are from a scripted server's true send times."""

import json
import socket
import statistics
import time

from backends.analysis.speed.metrics import decode_tps, ttft_ms
from tests.benchmarks import peers
from tests.benchmarks.bench import PROGRAMS, main, named, row, table, words
from tests.support.scripted import Scripted
from tests.support.terminal import Terminal

REPLIES = 12
REPLY_S = 2
FIRST_AFTER_S = 0.2
# Tokens a second, and tokens a chunk.
PACES = ((60, 1), (2000, 1), (240, 4))


def server(tps, per_chunk):
    chunks = words(REPLY_S * tps // per_chunk)
    pace = {"tokens_per_chunk": per_chunk, "gap_s": per_chunk / tps, "first_after_s": FIRST_AFTER_S}
    return Scripted("llama.cpp", chunks=chunks, context_length=10**5, **pace)


def live_screen(program, a, b, tokens, mode):
    flags = ("--prompt", "Go on", "--mode", mode, "--max-tokens", tokens, "--rounds", REPLIES // 2)
    with Terminal(a, b, *flags, program=program) as screen:
        duel = screen.next_duel()
    return [(ttft_ms(run), decode_tps(run)) for side in "ab" for run in duel.measured(side)]


def bare_socket(a):
    """It shows the share of the error that is the server's own."""
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "stream": True}).encode()
    with socket.create_connection(("127.0.0.1", a.port)) as connection:
        time.sleep(0.01)
        start_t = time.perf_counter()
        connection.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        while b'"content": " ' not in connection.recv(65536):
            pass
        return (time.perf_counter() - start_t) * 1000, None


def ttft_error_ms(ttft, exchange):
    return abs(ttft - (exchange.chunk_times[0] - exchange.received_t) * 1000)


def report(client, pace, figures, exchanges):
    ttft_errors, rate_errors = [], []
    for (ttft, rate), exchange in zip(figures, exchanges, strict=True):
        times = exchange.chunk_times
        ttft_errors.append(ttft_error_ms(ttft, exchange))
        if rate:
            rate_errors.append(100 * abs(rate * (times[-1] - times[0]) / ((len(times) - 1) * pace[1]) - 1))
    spreads = (
        f"{statistics.median(errors):.{digits}f} / {max(errors):.{digits}f}" if errors else ""
        for errors, digits in ((ttft_errors, 2), (rate_errors, 3))
    )
    row(f"{pace[0]:,} tok/s, {pace[1]} a chunk", client, *spreads)


def accuracy():
    table(f"Median / worst of {REPLIES} replies", "Client", "TTFT error, ms", "tok/s error, %")
    for pace in PACES:
        tokens = pace[0] * REPLY_S
        for mode, remark in (("alternating", ""), ("parallel", ", both sides at once")):
            for name, program in PROGRAMS.items():
                with server(*pace) as a, server(*pace) as b:
                    figures = live_screen(program, a, b, tokens, mode)
                    report(named(f"**llmduel's screen**{remark}", name), pace, figures, a.runs + b.runs)
        with server(*pace) as a:
            report("bare socket", pace, [bare_socket(a) for _ in range(REPLIES)], a.runs)
        for name in peers.installed():
            with server(*pace) as a:
                report(name, pace, peers.measure(name, a.url, tokens, REPLIES), a.exchanges[-REPLIES:])
    if not peers.installed():
        print("No peers are installed: `make peers` does that.")


def peers_launch():
    table("From launch to the first prompt, once", "s")
    for name in peers.installed():
        with server(*PACES[0]) as a:
            peers.tokenizer_folder()
            start_t = time.perf_counter()
            peers.measure(name, a.url, 16, 1)
            row(name, f"{a.exchanges[0].received_t - start_t:.1f}")


if __name__ == "__main__":
    main(accuracy, peers_launch)
