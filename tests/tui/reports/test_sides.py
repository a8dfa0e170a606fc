"""Reports of one side, and of more than two."""

import re

import pytest
from msgspec.structs import replace

from backends.commands.context import ContextProbing
from backends.commands.sweep.points import SweepPoint
from backends.history.library import Entry
from backends.model import events
from backends.model.observations import ContextReport
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.model.requests import SIDES
from backends.model.setup import SetupKey
from tests.support.made_up import MadeUp, exact
from tests.tui.reports.test_reports import HOSTILE, html, markdown, terminal
from tui.reports.export import export, export_chart
from tui.reports.history import history_row
from tui.reports.view import headline
from tui.wording import side_names


def labelled(*labels):
    duel = MadeUp(urls=[f"http://{side}" for side in SIDES[: len(labels)]])
    for side, label in zip(SIDES, labels, strict=False):
        duel.apply(events.BackendSeen(0, side, replace(duel.backends[side], label=label)))
    return duel


def play(duel, *speeds):
    for number in range(1, 13):
        duel.round_at(number, *speeds)
    return duel


@pytest.mark.parametrize(
    ("limits", "read", "said"),
    [
        ((), 100, "mine decodes 10.0 tok/s, with a TTFT of 500 ms; prompt intact; not throttled."),
        (
            ("thermal",),
            64,
            "The prompt was TRUNCATED: the server read 64 of its 100 tokens. 10.0 tok/s, TTFT 500 ms; "
            "THROTTLED by heat.",
        ),
        (None, 100, "mine decodes 10.0 tok/s, with a TTFT of 500 ms; prompt intact."),
    ],
)
def test_one_side_is_told_its_speed_its_prompt_and_its_heat(limits, read, said):
    duel, gpu = labelled("mine"), GpuReading(0, "GPU", limits=limits)
    duel.run(gpu=gpu, count=exact(100), context=64 if read == 64 else 4096, prompt_tokens=read, output_tokens=3)
    assert headline(duel) == said
    for text in (terminal(duel), export(duel, "md").decode(), " ".join(html(duel).within("p", "th", "td", "h1", "h3"))):
        assert not re.search(r"verdict|[Bb]oth|\bB\b|tolerance", text)


@pytest.mark.parametrize(
    ("speeds", "said"),
    [
        ((66, 66, 62, 58, 54, 50, 50, 50), r"mine lost 24% in \d+ min: 66.0 tok/s cold, 50.0 hot\."),
        ((66, 66, 67, 65, 66, 66), r"mine kept its speed for \d+ min: 66.0 tok/s cold, 66.0 hot\."),
        ((66, 66, 70, 50, 70, 60, 60), r"mine showed no steady fall in \d+ min: 66.0 tok/s cold, 60.0 hot \(-9%\)\."),
    ],
)
def test_a_soak_leads_with_the_cold_speed_the_hot_speed_and_the_loss(speeds, said):
    duel = labelled("mine")
    duel.apply(replace(duel.started, workload="soak"))
    for number, speed in enumerate(speeds, 1):
        duel.round_at(number, speed)
    assert re.fullmatch(said, headline(duel))


@pytest.mark.parametrize(
    ("tps", "gap"),
    [(50, "25% faster than"), (30, "25% slower than"), (40, "as fast as"), (100, "2.5 times as fast as")],
)
def test_the_screens_verdict_is_one_sentence_with_the_labels(tps, gap):
    assert headline(play(labelled("old", "new"), 40, tps), on_screen=True) == f"B (new) decodes {gap} A (old)."


def test_many_sides_are_ranked_and_a_flagged_one_comes_last():
    duel = play(labelled("F16", "Q8_0", "Q4_K_M", "-t 1", "small"), 40, 40, 80, 20, 160)
    duel.run("e", 13, count=exact(100), context=64, prompt_tokens=64, output_tokens=3)
    assert headline(duel) == (
        "C (Q4_K_M) decodes 2.0 times as fast as A (F16), with a 95% interval of 2.00 to 2.00 times. "
        "B (Q8_0) decodes as fast as A; D (-t 1) decodes 50% slower than A. No verdict on E (small)."
    )
    rows = re.findall(r"^ ([A-E]) .* ms +([\d.]+) +(?:baseline|\S+ \(.*?\)) *(.*?) *$", terminal(duel), re.MULTILINE)
    assert rows == [
        ("C", "80.0", "faster"),
        ("A", "40.0", ""),
        ("B", "40.0", "the same"),
        ("D", "20.0", "slower"),
        ("E", "160.0", "TRUNCATED"),
    ]


def test_eight_long_labels_cost_no_figure_in_80_columns_and_each_side_has_a_shape():
    duel = play(labelled(*(f"{side} " + "long" * 12 for side in SIDES)), *range(10, 90, 10))
    printed = terminal(duel)
    assert all(re.search(rf"{n}0\.0 +{n}\.0× \({n}\.00–{n}\.00\) +faster", printed) for n in range(2, 9))
    marks = {keys["class"]: keys["d"] for name, keys in html(duel).tags if name == "path" and keys["class"] in SIDES}
    assert len({re.sub(r"[\d.]+", "", steps) for steps in marks.values()}) >= 6 and len(marks) == 8
    assert set(side_names(duel).values()) <= set(html(duel).within("th"))


@pytest.mark.parametrize("label", [HOSTILE[9:], "</summary><b>@octocat #12", "[/] **x** a|b"])
def test_a_label_stays_text_and_each_diff_is_against_a(label):
    duel = labelled(label, "same", "other", "another")
    for side, text in zip(SIDES, "xxyz", strict=False):
        duel.run(side, text=text, output_tokens=3)
    plain = labelled("plain", "same", "other", "another")
    for side, text in zip(SIDES, "xxyz", strict=False):
        plain.run(side, text=text, output_tokens=3)
    for page in (html, markdown):
        assert [name for name, _ in page(duel).tags if name not in ("code", "text")] == [
            name for name, _ in page(plain).tags if name not in ("code", "text")
        ]
    assert html(duel).within("ins") == ["only C other", "yyy", "only D another", "zzz"]
    assert label[:10] in terminal(duel)


@pytest.mark.parametrize(
    ("speeds", "said"),
    [
        ((40,), "Decode speed is 40.0 tok/s at both points."),
        (
            (40, 20, 80),
            "B (Q8_0) decodes 50% slower than A (F16) at both points. "
            "C (Q4_K_M) decodes 2.0 times as fast as A (F16) at both points.",
        ),
    ],
)
def test_a_sweep_has_any_number_of_sides(speeds, said):
    duel = labelled(*["F16", "Q8_0", "Q4_K_M"][: len(speeds)])
    for index in range(2):
        duel.apply(replace(duel.started, step=SweepPoint({"num_thread": index + 1}, 2)))
        play(duel, *speeds)
    assert headline(duel) == said
    assert ("2.0× (2.00–2.00)" in terminal(duel)) == (len(speeds) > 1)
    assert export_chart([duel], None).count(b'class="bar ') == 2 * len(speeds)


def test_a_default_label_holds_while_the_next_duel_reads_the_set_ups_again():
    duel = MadeUp()
    for side, quantisation in zip(SIDES, ("F16", "Q8_0"), strict=False):
        duel.apply(events.SetupSeen(0, side, {SetupKey.QUANTISATION: quantisation}))
    duel.apply(duel.started)
    assert side_names(duel) == {"a": "A F16", "b": "B Q8_0"}


def test_sides_that_nothing_tells_apart_have_their_letter_once():
    assert side_names(MadeUp(urls=("http://a", "http://a"))) == {"a": "A Ollama", "b": "B Ollama"}


def test_long_labels_that_differ_at_their_ends_stay_apart():
    names = side_names(labelled(*("long " * 20 + end for end in ("old", "new"))))
    assert [name[-3:] for name in names.values()] == ["old", "new"]


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ([{}], ("Ollama 0.20.7", "")),
        ([{"origin": {"args": f"-t {n}"}} for n in (1, 2, 4)], ("Ollama 0.20.7 -t 1", "Ollama 0.20.7 -t 2 and 1 more")),
        ([{"label": "mine", "model": name} for name in "xy"], ("mine x", "mine y")),
        (
            [{"model": f"/models/small/SmolLM2-135M-{name}"} for name in ("Q8_0", "Q4_0")],
            ("Ollama 0.20.7 SmolLM2-135M-Q8_0", "Ollama 0.20.7 SmolLM2-135M-Q4_0"),
        ),
    ],
)
def test_the_history_tells_the_sides_apart(changes, names):
    duel = MadeUp(urls=["http://a"] * len(changes))
    for side, own in zip(SIDES, changes, strict=False):
        duel.apply(events.BackendSeen(0, side, replace(duel.backends[side], **own)))
    assert history_row(Entry(None, duel), 40)[:2] == names


def test_a_short_sweep_of_many_sides_says_once_that_it_has_too_few_rounds():
    duel = labelled("F16", "Q8_0", "Q4_K_M")
    duel.apply(replace(duel.started, step=SweepPoint({"prompt_tokens": 300}, 1)))
    duel.round_at(1, 40, 20, 80)
    assert terminal(duel).count("too few") == 1
    assert re.search(r"against A +open: −50% +open: 2\.0×", terminal(duel))
    assert history_row(Entry(None, duel), 40)[-1].startswith("sweep of prompt_tokens: ")


def test_the_context_lengths_of_many_sides_are_grouped_by_result():
    duel = labelled(*"stuvwxyz")
    duel.apply(replace(duel.started, step=ContextProbing()))
    duel.context_reports = {side: ContextReport(limit=512 if side == "c" else 256) for side in SIDES}
    assert re.search(r"limit +A B D E F G H +256 tokens *\n +C +512 tokens", terminal(duel))


@pytest.mark.parametrize(("includes_cpu", "device"), [(False, "GPU"), (True, "chip")])
def test_the_ranking_of_three_sides_gives_each_known_energy_in_its_caption(includes_cpu, device):
    duel = labelled("slow", "fast", "unmetered")
    for side, tokens, watts in (("a", 5, 300), ("b", 9, 200), ("c", 5, None)):
        run = duel.run(side, times=[1 + 4 * at / (tokens - 1) for at in range(tokens)], output_tokens=tokens)
        gpu = GpuReading(0, "GPU", power_w=watts, busy_percent=99, power_includes_cpu=includes_cpu)
        memory = {side: MemoryReading(vram_bytes=2**30, gpus=(0,))}
        for t in (3, 4):
            run.power.add(events.SensorsRead(run.sent_t + t, CpuReading(), memory, (gpu,)), side)
    caption = f"whole-{device} energy: B 100.0 J/token, A 300.0 J/token"
    assert re.search(f"{caption}(?!,)", " ".join(terminal(duel).split()))
