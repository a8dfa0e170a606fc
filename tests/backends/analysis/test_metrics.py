import pytest

from backends.analysis.speed import metrics
from backends.model.readings import GpuReading
from tests.support.made_up import MadeUp, exact


def every(gap, count, start=0.5):
    return [start + index * gap for index in range(count)]


def run(**keys):
    return MadeUp().run(**keys)


def test_the_wait_is_in_ttft_and_not_in_the_rate():
    slow_start = run(times=every(0.02, 11, start=2), output_tokens=11)
    assert metrics.ttft_ms(slow_start) == pytest.approx(2000)
    assert metrics.decode_tps(slow_start) == pytest.approx(50)
    assert metrics.total_ms(slow_start) == pytest.approx(2200)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"output_tokens": 100}, 40),
        ({"output_tokens": 100, "stop": "stop"}, 40),
        ({"output_tokens": 101, "stop": "stop"}, 40),
        ({"output_tokens": 26, "stop": "stop", "text": " one"}, 10),
        ({"output_tokens": 25, "stop": "stop", "text": " one"}, 10),
        ({"output_tokens": 525, "reasoning_tokens": 500}, 10),
        ({"running": [1, *range(5, 101, 4)], "output_tokens": 98}, 40),
        ({}, 10),
    ],
)
def test_a_chunk_is_not_a_token(keys, expected):
    keys = {"text": " one of the four"} | keys
    assert metrics.decode_tps(run(times=every(0.1, 25), **keys)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (" lighthouse", {"output_tokens": 525}),
        (" lighthouse", {"output_tokens": 35}),
        (" lighthouse", {"output_tokens": 525, "reasoning_tokens": 400}),
        (" lighthouse", {"output_tokens": 525, "running": [*range(1, 25), 525]}),
        (" one of the four", {"output_tokens": 200}),
        (" one of the four", {"output_tokens": 125, "decode_ms": 3100}),
    ],
)
def test_a_count_that_the_stream_cannot_account_for_gives_no_rate(text, keys):
    hidden = run(times=every(0.1, 25), text=text, **keys)
    assert (metrics.hides_tokens(hidden), metrics.decode_tps(hidden)) == (True, None)


@pytest.mark.parametrize("text", ["1234", " 灯台の光", "😀", "{}[]", " маяк", "\n\n\t\t", " valotornin"])
def test_text_that_takes_many_tokens_hides_none(text):
    dense = run(times=every(0.1, 25), text=text * 2, output_tokens=100, decode_ms=2450)
    assert metrics.decode_tps(dense) == pytest.approx(40)


def test_tokens_that_were_counted_before_the_first_text_are_not_in_the_rate():
    hidden = run(times=every(0.1, 25), running=list(range(501, 526)), output_tokens=525)
    assert metrics.decode_tps(hidden) == pytest.approx(10)


def test_counted_chunks_are_marked_as_an_estimate():
    assert (metrics.output_tokens(run()), metrics.output_tokens_exact(run())) == (3, False)


def test_chunks_that_came_with_the_first_took_no_time():
    assert metrics.decode_tps(run(times=[1, 1, 1, 1.1, 1.2], output_tokens=5)) == pytest.approx(10)


@pytest.mark.parametrize(
    "keys",
    [{"times": []}, {"times": [1]}, {"times": [1, 1, 1.0001]}, {"times": [1, 1.003, 1.006]}, {"status": "incomplete"}],
)
def test_no_rate_is_better_than_a_wrong_one(keys):
    assert metrics.decode_tps(run(output_tokens=50, **keys)) is None


def test_no_text_means_no_ttft():
    assert metrics.ttft_ms(run(times=[])) is None


LONG = "word " * 400


@pytest.mark.parametrize(
    ("keys", "rate", "hit"),
    [
        ({}, 1000, False),
        ({"cached_tokens": 30}, 940, False),
        ({"cached_tokens": 200, "repeated": 800}, 600, True),
        ({"cached_tokens": 499}, None, True),
        ({"cached_tokens": 0, "repeated": 2000}, 1000, False),
        ({"repeated": 2000}, None, True),
        ({"repeated": 2000, "first_wait_ms": 2000}, None, True),
        ({"repeated": 2000, "first_wait_ms": 520}, 1000, False),
        ({"prefill_ms": 24}, None, True),
        ({"prefill_ms": 24, "marker": "[1] ", "count": exact(500)}, 1000, False),
        ({"prefill_ms": 24, "marker": "[1] ", "count": exact(900)}, None, True),
        ({"loaded": True}, None, False),
    ],
)
def test_a_cached_prefill_is_never_a_rate(keys, rate, hit):
    measured = run(prompt=LONG, times=every(0.02, 10), prompt_tokens=500, output_tokens=10, **keys)
    assert (metrics.prefill_tps(measured), metrics.cache_hit(measured)) == (pytest.approx(rate), hit)


def test_a_short_prompt_has_no_prefill_rate():
    assert metrics.prefill_tps(run(prompt_tokens=255)) is None


def test_an_idle_clock_is_not_a_runs_lowest():
    resting = run(gpu=GpuReading(0, "card", temp_c=40, clock_mhz=210, limits=("idle",)))
    assert (resting.peaks.gpu_temp_c, resting.peaks.lowest_clock_mhz) == (40, None)
