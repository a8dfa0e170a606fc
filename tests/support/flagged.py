"""A scripted llama-server program, with the flags and log lines of a release. Its speed depends on its flags."""

import argparse
import json
import os
import shlex
import sys
import threading
from pathlib import Path

OLD, CURRENT = "9222", "12200"
RELEASES = (OLD, CURRENT)
_FLAGS = """\
-t,    --threads N                      threads (default: -1)
-c,    --ctx-size N                     context (default: 0, 0 = the model's)
-np,   --parallel N                     slots (default: -1, -1 = auto)
-m,    --model FNAME                    weights
-b,    --batch-size N                   batch (default: 2048)
                                        (env: LLAMA_ARG_BATCH)
-ub,   --ubatch-size N                  micro-batch (default: 512)
-ctk,  --cache-type-k TYPE              type of the keys
                                        (default: f16)
-ctv,  --cache-type-v TYPE              type of the values (default:
                                        f16)
-cmoe, --cpu-moe                        all experts on the CPU
-ncmoe, --n-cpu-moe N                   some experts on the CPU
-fa,   --flash-attn [on|off|auto]       flash attention ('on', 'off', or 'auto', default: 'auto')
-ngl,  --gpu-layers, --n-gpu-layers N   a number, 'auto', or 'all' (default: auto)
"""
HELP = {
    OLD: _FLAGS + "--mlock                   lock the weights\n--mmap, --no-mmap         map them (default: enabled)\n",
    CURRENT: _FLAGS
    + "-lm,   --load-mode MODE                 how to load (default: auto)\n"
    + "                                        - mmap: map the file\n"
    + "--connect                               open a tunnel (default: disabled)\n",
}
_GONE = {OLD: {"-lm", "--load-mode", "--connect"}, CURRENT: {"--mmap", "--no-mmap", "--mlock"}}


def write_program(folder, slowness=1, fault="", release=OLD, name="llama-server"):
    """`slowness` stands for the build. Threads and --turbo make it faster, but a slow build refuses --turbo.

    The variable DRAG and a model with F16 in its name each halve its speed. `fault` is large or refuses.
    Each call of it adds its words and variables to `calls.jsonl` beside it.
    """
    program = Path(folder, name).absolute()
    program.parent.mkdir(exist_ok=True)
    python, project = shlex.quote(sys.executable), shlex.quote(str(Path(__file__).parents[2]))
    variables = f"SLOWNESS={slowness} FAULT={fault} RELEASE={release} PYTHONPATH={project}"
    program.write_text(f'#!/bin/sh\n{variables} exec {python} -m {__name__} "$0" "$@"\n')
    program.chmod(0o755)
    return program


def calls(program):
    lines = program.with_name("calls.jsonl")
    return [json.loads(line) for line in lines.read_text().splitlines()] if lines.exists() else []


def _configured_threads(release):
    file = Path(os.environ.get("XDG_CONFIG_HOME", "/nowhere"), "llama.cpp", "config.ini")
    return int(file.read_text().split("threads =")[1].split()[0]) if release == CURRENT and file.exists() else 1


def _load_lines(release, flags):
    yield f"system_info: n_threads = {flags.threads} (n_threads_batch = 1) / 2 |"
    if release == OLD:
        yield f"load_tensors: loading model tensors (mmap = {str(not flags.no_mmap).lower()}, direct_io = false)"
    else:
        yield f"load_tensors: loading model tensors (load_mode = {flags.load_mode})"
    yield f"llama_context: flash_attn            = {flags.flash_attn}"
    if flags.flash_attn == "auto" and release == OLD:
        yield "sched_reserve: Flash Attention was auto, set to disabled"
    elif flags.flash_attn == "auto":
        yield "resolve_fused_ops: Flash Attention not supported, set to disabled"


def _main(program, *words):
    release, slowness, fault = os.environ["RELEASE"], float(os.environ["SLOWNESS"]), os.environ["FAULT"]
    variables = {name: value for name, value in os.environ.items() if name.startswith("LLAMA_ARG_")}
    with Path(program).with_name("calls.jsonl").open("a") as file:
        print(json.dumps({"words": words, "variables": variables}), file=file)
    if Path(program).name == "llama" and words[0] != "serve":
        sys.exit(f"error: unknown command '{words[0]}'")
    threads = _configured_threads(release)
    if "--help" in words:
        return print(HELP[release])
    if gone := _GONE[release].intersection(words):
        sys.exit(f"error: invalid argument: {gone.pop()}")
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", type=int)
    parser.add_argument("-t", "--threads", type=int, default=threads)
    parser.add_argument("-m", "--model", type=Path)
    parser.add_argument("-lm", "--load-mode", default=variables.get("LLAMA_ARG_LOAD_MODE", "mmap"))
    parser.add_argument("-fa", "--flash-attn", default="auto")
    parser.add_argument("--no-mmap", action="store_true")
    parser.add_argument("--turbo", action="store_true")
    flags, _ = parser.parse_known_args(words)
    if flags.turbo and slowness > 1:
        sys.exit("error: this build has no --turbo")
    print(*_load_lines(release, flags), sep="\n", flush=True)
    gap_s = 0.02 * slowness / flags.threads / (1 + flags.turbo)
    gap_s *= (1 + ("DRAG" in os.environ)) * (1 + ("F16" in flags.model.name))
    _ballast = b"x" * 100_000_000 * (fault == "large")
    failure = (500, b'{"error": "no kernel"}') if fault == "refuses" else None
    # Only now, so that --help answers quickly.
    from tests.support.clock import paced
    from tests.support.scripted import Scripted

    facts = {"model_path": str(flags.model), "failure": failure, "version": f"b{release}-0000000"}
    with Scripted("llama.cpp", port=flags.port, chunks=("word ",) * 8, **paced(gap_s), **facts):
        return threading.Event().wait()


if __name__ == "__main__":
    _main(*sys.argv[1:])
