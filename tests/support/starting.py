"""A scripted llama-server program whose speed differs from start to start, and whose flags set only its TTFT."""

import argparse
import shlex
import sys
import threading
from pathlib import Path

from tests.support.flagged import HELP, OLD


def write_program(folder, slownesses=(1,), prefill=1):
    """Each start takes the next of `slownesses`, and the last one stays. With 0 it fails. `prefill` multiplies TTFT."""
    program = Path(folder, "llama-server").absolute()
    program.parent.mkdir(exist_ok=True)
    Path("m.gguf").write_bytes(b"GGUF")
    words = [sys.executable, "-m", __name__, str(program), ",".join(map(str, slownesses)), str(prefill)]
    project = shlex.quote(str(Path(__file__).parents[2]))
    program.write_text(f'#!/bin/sh\nPYTHONPATH={project} exec {shlex.join(words)} "$@"\n')
    program.chmod(0o755)
    return program


def starts(program):
    counter = program.with_name("starts")
    return counter.stat().st_size if counter.exists() else 0


def _main(program, slownesses, prefill, *words):
    if "--port" not in words:
        return print(HELP[OLD])
    slowness = [*map(float, slownesses.split(","))][: starts(Path(program)) + 1][-1]
    with Path(program).with_name("starts").open("a") as counter:
        counter.write("x")
    if not slowness:
        sys.exit("error: failed to load model")
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", type=int)
    parser.add_argument("-ub", "--ubatch-size", type=int, default=512)
    parser.add_argument("-fa", "--flash-attn")
    flags, _ = parser.parse_known_args(words)
    if flags.flash_attn:
        print("load_tensors: CUDA0 model buffer size = 100.00 MiB", flush=True)
    # Only now, so that --help answers quickly.
    from tests.support.clock import paced
    from tests.support.scripted import Scripted

    drag = (512 / flags.ubatch_size) ** 0.25 * (3 if flags.flash_attn == "off" else 1)
    pace = paced(0.005 * slowness, 0.04 * float(prefill) * drag)
    with Scripted("llama.cpp", port=flags.port, chunks=("word ",) * 8, **pace):
        return threading.Event().wait()


if __name__ == "__main__":
    _main(*sys.argv[1:])
