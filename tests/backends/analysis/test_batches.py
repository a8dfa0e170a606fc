from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from backends.model.events import PromptAdded, RunStarted, TextArrived
from backends.model.observations import CallPiece
from backends.model.requests import user_prompt
from tests.support.folded import Folded

_TEXTS = st.sampled_from([" word", "\n\n", "<think>", "</think>", "<th", "</th", "ink>", "`"]).map(
    lambda x: {"text": x}
)
_OTHERS = st.sampled_from([{"reasoning": "hm"}, {"calls": (CallPiece(0, "f", "{}"),)}])


def started():
    duel = Folded()
    duel.apply(PromptAdded(0, 1, user_prompt("Hi")))
    for run, side in enumerate("ab"):
        duel.apply(RunStarted(0, run, side, 1, "measured", 1))
    return duel


def folded(duel):
    return [(run.stream, run.transcript.since(), run.transcript.chunks(), run.calls) for run in duel.runs]


@given(
    sent=st.lists(st.tuples(st.integers(0, 2), _TEXTS), min_size=9) | st.lists(st.tuples(st.just(0), _TEXTS | _OTHERS)),
    cuts=st.sets(st.integers(1, 20), max_size=4),
)
def test_chunks_fold_alike_in_batches_as_when_live_and_singly_as_in_a_replay(sent, cuts):
    texts = [TextArrived(place // 2 / 10, run, **fields) for place, (run, fields) in enumerate(sent)]
    live, replay = started(), started()
    for start, end in pairwise([0, *sorted(cuts), None]):
        live.add_texts(texts[start:end])
    for text in texts:
        replay.apply(text)
    assert folded(live) == folded(replay)
