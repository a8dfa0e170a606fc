"""How far `llmduel run` is from a scripted server's true send times, with a bare socket beside it."""

import json
import socket
import statistics
import time

from tests.support.driving import run_json
from tests.support.scripted import Scripted

ROUNDS = 10
FIRST_AFTER_S = 0.2
# Tokens a second, tokens a chunk, and the mode. Each reply takes a second.
CASES = ((60, 1, "alternating"), (2000, 1, "alternating"), (240, 4, "alternating"), (60, 1, "parallel"))


def true_ttft_ms(exchange):
    return (exchange.chunk_times[0] - exchange.received_t) * 1000


def true_tps(exchange, tokens_per_chunk):
    times = exchange.chunk_times
    return (len(times) - 1) * tokens_per_chunk / (times[-1] - times[0])


def bare_socket_error_ms(server):
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}).encode()
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        time.sleep(0.01)
        start = time.perf_counter()
        connection.sendall(b"POST /api/chat HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        while b"content" not in connection.recv(65536):
            pass
        return (time.perf_counter() - start) * 1000 - true_ttft_ms(server.exchanges[-1])


def spread(errors, digits):
    sizes = [abs(error) for error in errors]
    return f"{statistics.median(sizes):.{digits}f} / {max(sizes):.{digits}f}"


def measure(tps, tokens_per_chunk, mode):
    script = {
        "chunks": (" word",) * (tps // tokens_per_chunk),
        "tokens_per_chunk": tokens_per_chunk,
        "gap_s": tokens_per_chunk / tps,
        "first_after_s": FIRST_AFTER_S,
    }
    with Scripted("ollama", **script) as a, Scripted("llama.cpp", **script) as b:
        runs = run_json(a, b, "--mode", mode, "--max-tokens", 5000, "--no-save", rounds=ROUNDS)["runs"]
        pairs = list(zip(sorted(runs, key=lambda run: run["side"]), a.runs + b.runs, strict=True))
        apart = [(x.received_t - y.received_t) * 1000 for x, y in zip(a.runs, b.runs, strict=True)]
        bare = [bare_socket_error_ms(a) for _ in pairs]
    ttft = [run["ttft_ms"] - true_ttft_ms(exchange) for run, exchange in pairs]
    rate = [100 * (run["decode_tps"] / true_tps(exchange, tokens_per_chunk) - 1) for run, exchange in pairs]
    case = f"{tps:,} tok/s, {tokens_per_chunk} a chunk, {mode}"
    return case, spread(ttft, 2), spread(bare, 2), spread(rate, 3), spread(apart, 2) if mode == "parallel" else ""


if __name__ == "__main__":
    print(f"Median / worst of {2 * ROUNDS} runs")
    print("| Case | TTFT error, ms | bare socket, ms | tok/s error, % | requests apart, ms |\n|---|---|---|---|---|")
    for case in CASES:
        print(f"| {' | '.join(measure(*case))} |", flush=True)
