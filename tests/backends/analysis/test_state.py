from hypothesis import given
from hypothesis import strategies as st

from backends.analysis.findings import findings
from backends.analysis.transcript import Transcript
from backends.events import SensorsRead, TimerLate
from backends.readings import CpuReading, MemoryReading
from tests.support.made_up import MadeUp

HERE = {"a": MemoryReading()}


@given(st.lists(st.tuples(st.text(min_size=1, max_size=5), st.booleans()), max_size=8), st.integers(0, 3000))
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
    assert not duel.short_of_cores
    duel.apply(SensorsRead(2, CpuReading(99), HERE))
    assert duel.short_of_cores


def test_a_late_timer_is_a_warning_only_where_a_figure_rests_on_it():
    def told(after_s):
        duel = MadeUp()
        run = duel.run(times=(0.5, 0.6, 0.7))
        duel.apply(TimerLate(run.sent_t + after_s, run.started.run, 40))
        (found,) = findings(duel)
        return found.severity, found.message.partition(", so ")[2]

    assert told(0.499) == ("warning", "its TTFT may be off by that much.")
    assert told(0.599) == ("note", "a stall there may be llmduel's own.")
    assert told(0.699) == ("warning", "its decoding time may be off by that much.")
