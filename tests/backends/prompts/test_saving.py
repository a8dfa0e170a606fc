import json

import pytest

from backends.model.errors import UsageError
from backends.model.requests import user_prompt
from backends.prompts.files import read_prompt_file
from backends.prompts.saving import save_request
from backends.protocols.requests import read_request
from tests.backends.protocols.test_requests import BODIES, CACHE, HELLO, text

PLAIN = {
    "chat": {"messages": [HELLO]},
    "generate": {"prompt": "Hello"},
    "openai": {"messages": [HELLO, {"role": "assistant", "content": "To be continued"}]},
    "completions": {"prompt": " Hello \n"},
    "anthropic": {"messages": [HELLO]},
    "responses": {"input": "Hello"},
}
OWN_KEYS = {"messages": [{"role": "user", "content": [text("Hi", **CACHE)]}], "metadata": {"user_id": "u"}}
OPTIONS = [
    {},
    {"max_tokens": 9, "temperature": 0.5, "seed": 1, "stop": ["x"], "repeat_penalty": 1.1, "keep_alive": "1m"},
    {"options": {"num_ctx": 512, "num_thread": 1, "num_predict": -1}, "think": False},
    {"reasoning_effort": "high"},
    {"thinking": {"type": "enabled", "budget_tokens": 2000}, "max_tokens": 3000},
    {"think": True},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    ("api", "body"), [*BODIES.items(), *PLAIN.items(), ("anthropic", OWN_KEYS), ("openai", OWN_KEYS)]
)
def test_a_saved_request_reads_back_equal(tmp_path, api, body, options):
    prompt, notes = read_request({**body, **options, "llmduel_api": api}, "It"), []
    save_request(prompt, "m", path := tmp_path / "request.json")
    assert (read_prompt_file(str(path), notes.append), prompt.api, notes) == (prompt, api, [])


def test_the_file_is_a_private_body_of_its_api_and_replaces_nothing(tmp_path):
    save_request(read_request(BODIES["chat"], "It"), "m", path := tmp_path / "request.json")
    assert json.loads(path.read_text()) == BODIES["chat"] | {"model": "m", "stream": True, "options": {}}
    assert path.stat().st_mode & 0o077 == 0
    with pytest.raises(UsageError, match="File exists"):
        save_request(user_prompt("Other"), "m", path)


def test_a_request_that_does_not_fit_on_the_disk_leaves_no_file(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UsageError, match="Cannot write"):
            save_request(user_prompt("x" * 2000), "m", tmp_path / "request.json")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "request.json").exists()
