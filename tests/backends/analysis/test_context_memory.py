import pytest
from msgspec.structs import replace

from backends.analysis.ceiling.context_memory import context_cost, gpu_warning
from backends.analysis.ceiling.tensors import shape_of
from backends.commands import findings
from backends.model import events
from backends.model.observations import Backend
from backends.model.readings import CpuReading
from backends.model.setup import ContextSetup
from tests.support.made_up import MadeUp, exact
from tests.support.made_up_watch import MadeUpWatch
from tests.support.shapes import gpu, held, llama_8b

GB = 2**30
SHAPE = replace(shape_of(llama_8b()), heads=32)
OLLAMA, LLAMA = (Backend(engine, "http://a", "m", "chat") for engine in ("ollama", "llama.cpp"))


def seen(shape=SHAPE, cpu_share=0, extras=None, **setup):
    return events.SetupSeen(0, "a", {"kv_cache": "f16"} | setup, cpu_share, extras=extras, shape=shape)


def card(free_gb):
    return gpu(used_bytes=round((8 - free_gb) * GB), total_bytes=8 * GB)


STARTED = replace(LLAMA, origin={"program": "llama-server"}, asked_slots=4, context_setup=ContextSetup(shares=1))


@pytest.mark.parametrize(
    ("setup", "backend", "kilobytes"),
    [
        (seen(), OLLAMA, 128),
        (seen(kv_cache="q8_0"), OLLAMA, 68),
        (seen(slots=4), OLLAMA, 512),
        (seen(slots=4), replace(LLAMA, context_setup=ContextSetup(shares=1)), 128),
        (seen(slots=4), replace(LLAMA, context_setup=ContextSetup(shares=4)), 512),
        (seen(slots=4), STARTED, 512),
        (seen(slots=4, extras={"arg:-kvu": True}), STARTED, 128),
        (seen(flash_attention=False, batch=2048, ubatch=512), LLAMA, 128 + 64),
    ],
)
def test_a_token_costs_its_keys_and_values_in_each_cache(setup, backend, kilobytes):
    assert context_cost(setup, backend).bytes_between(4096, 4097) == kilobytes * 1024


@pytest.mark.parametrize(
    ("setup", "gpus", "says"),
    [
        (seen(), [card(5)], ""),
        (seen(cpu_share=1), [card(0.1)], ""),
        (seen(cpu_share=None), [], ""),
        (seen(), [card(2)], "3.5 GiB more VRAM, and 2.0 GiB is free, so it would push part of the model off the GPU."),
        (seen(), [card(2)], "About 12,288 tokens fit. A q8_0"),
        (seen(), [card(4)], "so it may push"),
        (seen(cpu_share=0.2), [card(1)], "20% is on the CPU already"),
        (seen(), [], "cannot see how much is free"),
        (seen(shape=None), [card(2)], "the GPU has 2.0 GiB free: check afterwards"),
    ],
)
def test_a_longer_context_comes_with_a_warning_unless_it_is_known_to_fit(setup, gpus, says):
    warning = gpu_warning(setup, OLLAMA, gpus, None, 4096, 32768)
    assert says in warning if says else warning == ""


def reading(free_gb):
    return events.SensorsRead(0, CpuReading(), {"a": held(5)}, (card(free_gb),))


@pytest.mark.parametrize(("free_gb", "warns"), [(2, True), (6, False)])
def test_truncations_advice_says_when_it_would_push_the_model_off_the_gpu(free_gb, warns):
    duel = MadeUp(urls=("http://a",))
    duel.apply(seen())
    duel.run(gpu=card(free_gb), count=exact(30_000), context=4096, prompt_tokens=4096)
    (advice,) = (finding.advice for finding in findings(duel) if finding.code == "truncated")
    assert ("num_ctx to 30720" in advice, "off the GPU" in advice) == (True, warns)


@pytest.mark.parametrize(("model", "says"), [("m", "off the GPU"), ("another", "check afterwards")])
def test_a_watch_says_so_too_but_not_from_another_models_shape(model, says):
    watch = MadeUpWatch()
    watch.apply(seen())
    run = watch.request(model=model, status=None)
    watch.apply(reading(2))
    watch.apply(events.RunEnded(11, 1, "ok", "stop", replace(run.usage, prompt_tokens=4096)))
    watch.apply(events.PromptCounted(11, 1, exact(30_000), 4096))
    watch.apply(events.RunSettled(11, 1, replace(watch.backend, model=model, context=4096)))
    (advice,) = (finding.advice for finding in findings(watch) if finding.code == "truncated")
    assert says in advice
