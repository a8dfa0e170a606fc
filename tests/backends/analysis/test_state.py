import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.analysis.replies.transcript import Kind, Transcript
from backends.analysis.speed.verdicts import verdicts
from backends.commands import findings
from backends.model.events import SensorsRead, TimerLate
from backends.model.readings import CpuReading, MemoryReading
from tests.support.made_up import MadeUp

LATE = "llmduel's timer ran late"
HERE = {"a": MemoryReading()}


@given(st.lists(st.tuples(st.text(min_size=1, max_size=5), st.sampled_from(Kind)), max_size=8), st.integers(0, 3000))
def test_a_transcript_gives_back_its_chunks_and_any_end_of_its_text(pattern, seen):
    transcript, chunks = Transcript(), pattern * 90
    for chunk in chunks:
        transcript.add(*chunk)
    by_character = [(character, kind) for text, kind in chunks for character in text]
    assert [(character, kind) for text, kind in transcript.since(seen) for character in text] == by_character[seen:]
    assert transcript.chunks() == [text for text, _ in chunks]


def test_an_hours_timeline_is_thinned_but_keeps_one_throttled_reading():
    duel = MadeUp()
    for number in range(7200):
        duel.apply(SensorsRead(number / 2, CpuReading(throttled=number == 7001), HERE))
    assert len(duel.timeline) < 2000
    assert [reading.t for reading in duel.timeline if reading.cpu.throttled] == [3500.5]


def test_only_a_server_on_this_machine_makes_the_cores_short():
    duel = MadeUp()
    duel.apply(SensorsRead(0, CpuReading(40), HERE))
    duel.apply(SensorsRead(1, CpuReading(99), {"a": MemoryReading(elsewhere=True)}))
    assert not duel.cpu_saturated
    duel.apply(SensorsRead(2, CpuReading(99), HERE))
    assert duel.cpu_saturated


@pytest.mark.parametrize(
    ("after_s", "severity", "reason"),
    [(0.499, "warning", LATE), (0.599, "note", "too few rounds"), (0.699, "warning", LATE)],
)
def test_a_late_timer_takes_a_round_out_only_where_a_figure_rests_on_it(after_s, severity, reason):
    duel = MadeUp()
    run, _ = (duel.run(side, times=(0.5, 0.6, 0.7), output_tokens=3) for side in "ab")
    duel.apply(TimerLate(run.sent_t + after_s, run.started.run, 40))
    assert [(found.code, found.severity) for found in findings(duel)] == [("timer_late", severity)]
    assert verdicts(duel)["decode_tps"].reason == reason
