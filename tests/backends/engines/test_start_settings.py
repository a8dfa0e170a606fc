import pytest

from backends.engines.help_text import read_help
from backends.engines.llama_cpp import LLAMA_CPP
from backends.engines.ollama import OLLAMA
from backends.engines.start_settings import Defaults, Logged, asks_for_cpu, read_log, resolve, workers_lines
from tests.support.flagged import CURRENT, HELP

DOCUMENTED = Defaults(documented=True, cores=4)
LLAMA_LOG = """\
I device_info:
I   - BLAS    : MKL (0 MiB, 0 MiB free)
I   - CPU     : AMD EPYC (24102 MiB, 24102 MiB free)
I system_info: n_threads = 6 (n_threads_batch = 6) / 12 | CPU : SSE3 = 1 | AVX2 = 0 | LLAMAFILE = 1 |
"""


def ollama_load(blob, threads):
    return f"""\
msg="starting runner" cmd="ollama runner --model /blobs/{blob} --port 4"
msg=system CPU.0.SSE3=1 CPU.0.AVX2=1 CPU.1.SSE3=1 compiler=cgo(gcc)
msg=load request="{{Parallel:1 BatchSize:512 FlashAttention:Disabled KvCacheType: NumThreads:{threads} UseMmap:false}}"
msg="model weights" device=CUDA0 size="1 GiB"
msg="offloaded 20/31 layers to GPU"
"""


def test_each_value_says_where_it_came_from():
    command, variables = ["llama-server", "-fa", "off", "-ngl", "99"], {"LLAMA_ARG_BATCH": "64"}
    found = resolve(LLAMA_CPP, command, variables, {}, read_log(LLAMA_CPP, LLAMA_LOG, None), DOCUMENTED)
    assert [found[key] for key in ("threads", "flash_attention", "batch", "kv_cache", "gpu_layers")] == [
        (6, "log"),
        (False, "flag"),
        (64, "variable"),
        ("f16", "default"),
        (0, "log"),
    ]
    assert (found["device"], found["cpu_features"]) == (("CPU", "log"), ("SSE3", "log"))
    assert resolve(LLAMA_CPP, command, {}, {}, Logged(), DOCUMENTED)["threads"] == (4, "default")
    assert resolve(LLAMA_CPP, [], None, {}, Logged(), DOCUMENTED) == {}


def test_a_listed_gpu_is_the_device_unless_no_layer_goes_there():
    logged = read_log(LLAMA_CPP, LLAMA_LOG.replace("BLAS ", "CUDA0"), None)
    devices = [
        resolve(LLAMA_CPP, ["x", *flags], {}, {}, logged, DOCUMENTED)["device"][0] for flags in ([], ["-ngl", "0"])
    ]
    assert devices == ["CUDA0", "CPU"]


@pytest.mark.parametrize(
    ("buffers", "device"),
    [
        ("CPU_Mapped MTL0_Mapped", "Metal"),
        ("CPU_Mapped Metal_Mapped", "Metal"),
        ("CUDA_Host CUDA0 CUDA1", "CUDA0, CUDA1"),
        ("CPU_Mapped Meta()", "Meta"),
        ("CPU_REPACK Vulkan_Host AMX", "CPU"),
    ],
)
def test_the_device_is_what_holds_the_weights_and_not_what_is_listed(buffers, device):
    held = "".join(f"I load_tensors: {name:>12} model buffer size = 9.00 MiB\n" for name in buffers.split())
    logged = read_log(LLAMA_CPP, (LLAMA_LOG.replace("BLAS ", "CUDA0") + held).replace("\n", "\r\n"), None)
    assert (resolve(LLAMA_CPP, ["x"], {}, {}, logged, DOCUMENTED)["device"], logged.gpus) == (
        (device, "log"),
        ("CUDA0",),
    )


@pytest.mark.parametrize(
    ("engine", "flags", "variables", "chosen", "asked"),
    [
        (LLAMA_CPP, "-ngl 0", {}, {}, True),
        (LLAMA_CPP, "--device none", {}, {}, True),
        (LLAMA_CPP, "-ngl 9", {"LLAMA_ARG_N_GPU_LAYERS": "0", "NVIDIA_VISIBLE_DEVICES": "all"}, {}, False),
        (OLLAMA, "", {"CUDA_VISIBLE_DEVICES": "-1"}, {}, True),
        (OLLAMA, "", {}, {"num_gpu": 0}, True),
        (OLLAMA, "-ngl 0", {"CUDA_VISIBLE_DEVICES": "0"}, {}, False),
    ],
)
def test_the_cpu_is_asked_for_only_by_the_user(engine, flags, variables, chosen, asked):
    assert asks_for_cpu(engine, ["x", *flags.split()], variables, chosen) == asked


def test_ollamas_log_is_read_for_the_latest_load_of_this_model():
    log = ollama_load("sha256-aa", 8) + ollama_load("sha256-aa", 2) + ollama_load("sha256-bb", 5)
    logged = read_log(OLLAMA, log, "sha256-aa")
    keys = ("threads", "flash_attention", "kv_cache", "mmap", "gpu_layers", "device")
    assert [logged.setup[key] for key in keys] == [2, False, "f16", False, 20, "CUDA0"]
    assert logged.cpu_features == ("SSE3", "AVX2")
    assert read_log(OLLAMA, log, "sha256-cc") is None


def current_ollama_load(flags, lines=""):
    return f'msg="starting llama-server" cmd="llama-server --model /blobs/sha256-aa --port 4 {flags}"\n{lines}'


@pytest.mark.parametrize(
    ("flags", "lines", "chosen", "mmap"),
    [
        ("--load-mode none", "", {}, (False, "flag")),
        ("--load-mode none", "", {"use_mmap": False}, (False, "request")),
        ("--load-mode dio", "", {"use_mmap": True}, (False, "flag")),
        ("", "load_tensors: loading (load_mode = mmap+mlock)", {}, (True, "log")),
        ("", "load_tensors: loading (load_mode = pinned)", {}, (None, "log")),
        ("", "", {}, (None, "default")),
    ],
)
def test_the_load_mode_and_the_batch_of_a_current_ollamas_runner(flags, lines, chosen, mmap):
    command = ["ollama", "serve", "llama-server", "-b", "2048", "-ub", "2048", *flags.split()]
    logged = read_log(OLLAMA, current_ollama_load(flags, lines), "sha256-aa")
    found = resolve(OLLAMA, command, {}, chosen, logged, Defaults())
    assert (found["mmap"], found["batch"], found["ubatch"]) == (mmap, (2048, "flag"), (2048, "flag"))


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("Flash Attention enabled", True),
        ("Flash Attention not supported, set to disabled", False),
        ("Flash Attention over K/V rows not supported, set to disabled", "auto"),
        ("fused Gated Delta Net (chunked) enabled", "auto"),
    ],
)
def test_what_flash_attention_resolved_to(line, value):
    log = f"{LLAMA_LOG}llama_context: flash_attn   = auto\nresolve_fused_ops: {line}\n"
    assert read_log(LLAMA_CPP, log, None).setup["flash_attention"] == value


@pytest.mark.parametrize(
    ("engine", "version", "known"),
    [
        (LLAMA_CPP, "b9222-1a2b3c4", True),
        (LLAMA_CPP, "b12200-1a2b3c4", False),
        (LLAMA_CPP, "b1-1a2b3c4", False),
        (LLAMA_CPP, "v0.3.0", False),
        (OLLAMA, "0.20.7", True),
        (OLLAMA, "0.40.15", False),
        (OLLAMA, "0.0.0", False),
    ],
)
def test_no_default_is_assumed_for_a_newer_release(engine, version, known):
    found = resolve(engine, ["x"], {}, {}, Logged(), Defaults(documented=engine.has_known_defaults(version), cores=4))
    assert [found[key][0] is not None for key in ("batch", "kv_cache", "threads")] == [known] * 3


def test_a_variable_that_the_build_no_longer_reads_is_not_reported():
    defaults = Defaults(read_help(HELP[CURRENT]))
    found = resolve(LLAMA_CPP, ["x"], {"LLAMA_ARG_MMAP": "0"}, {}, Logged(), defaults)
    assert ("mmap" in found, found["batch"]) == (False, (2048, "help"))


def test_a_routers_log_is_read_for_one_worker():
    log = "".join(f"[{port:5}] system_info: n_threads = {threads}\n" for port, threads in ((4001, 2), (40012, 7)))
    own = workers_lines(log, ["llama-server", "--port", "8080", "llama-server", "--port", "4001"])
    assert read_log(LLAMA_CPP, own, None).setup == {"threads": 2}


def test_the_cache_and_batch_of_a_built_in_draft_are_not_the_models():
    context = "llama_context: n_ubatch = {}\nllama_kv_cache: size = 9 MiB, K ({kind}): 4 MiB, V ({kind}): 4 MiB\n"
    draft = "common_speculative_init_result: creating MTP draft context against the target model 'm.gguf'\n"
    log = LLAMA_LOG + context.format(1024, kind="q8_0") + draft + context.format(64, kind="f16")
    setup = read_log(LLAMA_CPP, log, None).setup
    assert [setup[key] for key in ("kv_cache", "kv_cache_values", "ubatch")] == ["q8_0", "q8_0", 1024]


def test_a_flag_with_underscores_and_a_negated_variable_are_read():
    variables = {"LLAMA_ARG_NO_MMAP": "1", "LLAMA_ARG_MMAP": "1"}
    found = resolve(LLAMA_CPP, ["x", "--batch_size", "64"], variables, {}, Logged(), DOCUMENTED)
    assert (found["batch"], found["mmap"]) == ((64, "flag"), (False, "variable"))
