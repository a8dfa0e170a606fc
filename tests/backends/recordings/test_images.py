import pytest
from msgspec.structs import replace

from backends.history.reader import read_recording
from backends.model import events
from backends.model.errors import UsageError
from backends.model.observations import CallPiece
from backends.recordings.recorder import Recording
from tests.backends.recordings.test_reader import FORMAT_1
from tests.support.agent import AGENT, PICTURE

CALLS = (CallPiece(0, "SECRET_tool", '{"SECRET_key": "SECRET value"}', "SECRET_id"), CallPiece(1, "SECRET_x", "{"))


def agent_events(source=FORMAT_1):
    """Those of a recording, with every prompt an agent's, and calls in the first text of each reply."""
    called = set()
    for event in read_recording(source):
        if isinstance(event, events.PromptAdded):
            event = replace(event, content=AGENT.with_messages([*event.content.messages, *AGENT.messages]))
        elif isinstance(event, events.TextArrived) and event.run not in called:
            called.add(event.run)
            event = replace(event, calls=CALLS)
        yield event


def agent_recording(source=FORMAT_1):
    recording = Recording()
    recording.begin([])
    for event in agent_events(source):
        recording.append(event)
    recording.close()
    return recording.path


def test_an_image_is_stored_once_for_a_whole_sweep_and_read_back():
    path = agent_recording(sweep := FORMAT_1.with_name("sweep.jsonl"))
    assert path.read_text().count("prompt_added") > 1
    assert path.read_text().count(PICTURE) == 1
    assert list(read_recording(path)) == list(agent_events(sweep))


def test_a_recording_that_lost_its_image_is_refused():
    path = agent_recording()
    path.write_text("".join(line for line in path.read_text().splitlines(True) if PICTURE not in line))
    with pytest.raises(UsageError, match="refers to a line that is missing"):
        list(read_recording(path))
