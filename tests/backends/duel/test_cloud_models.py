"""A model whose requests Ollama forwards to another host."""

import json

import pytest

from backends.commands import findings
from backends.duel.plan import Plan
from backends.engines.detect import discover
from backends.engines.ollama_rows import remote_host
from backends.model.reasons import missing_text
from tests.backends.engines.test_detect import opened
from tests.backends.proxy.test_watch_job import watching  # noqa: F401 - a fixture
from tests.support import frames
from tests.support.driving import as_prompt, codes, follow, llmduel, open_comparison, play, run_json, target
from tests.support.engine_pages import CURRENT_OLLAMA, OLLAMAS
from tests.support.flagged import write_program
from tests.support.made_up_quality import reply
from tests.support.screens import until
from tests.tui.cli.test_doctor import checks
from tui.app import PickerApp

CLOUD = {"far": "https://user:word@models.example:443"}
DIARY = "What is in my diary?"


@pytest.fixture
def ollama(serve):
    return serve(version=CURRENT_OLLAMA, cloud=CLOUD, loaded=False)


def forwarded(server, model="far"):
    """Every request that names the model, whatever its route."""
    return [post for post in server.posts if post.body["model"] == model]


@pytest.mark.parametrize(
    ("model", "host"),
    [
        ("kimi:cloud", "ollama.com"),
        ("gpt-oss:120b-Cloud", "ollama.com"),
        ("my-cloud", None),
        ("m:soundcloud", None),
        ("box:5000/me/my-cloud", None),
    ],
)
def test_only_a_tag_makes_a_name_a_cloud_models(model, host):
    assert remote_host(model, []) == host


@pytest.mark.parametrize("version", OLLAMAS)
@pytest.mark.parametrize(("model", "host"), [("far", "models.example"), ("unlisted:1b-cloud", "ollama.com")])
def test_it_gets_its_rounds_and_nothing_else(serve, version, model, host):
    # A count that differs would earn a local model a test prompt.
    server = serve(version=version, cloud=CLOUD, loaded=False, report=lambda count: count + 1)
    report = run_json(f"{server.url}#m", f"{server.url}#{model}", "--prompt", DIARY, rounds=2, warmup=1)
    assert [post.messages[-1]["content"].endswith(DIARY) for post in forwarded(server, model)] == [True, True]
    (finding,) = (each for each in report["findings"] if each["code"] == "runs_elsewhere")
    assert (finding["side"], f"runs on {host}," in finding["message"]) == ("b", True)
    assert [backend["remote_host"] for backend in report["backends"].values()] == [None, host]
    assert [report["summary"][side]["cold_start_ms"] is None for side in "ab"] == [False, True]
    assert [run["peak_rss_bytes"] for run in report["runs"] if run["side"] == "b"] == [None, None]


@pytest.mark.parametrize(
    ("arguments", "requests"),
    [
        (["run", "--workload", "300", "--rounds", 1, "--warmup", 0], 1),
        (["run", "--prompt", "word " * 900, "--rounds", 2], 2),
        (["run", "--prompt", DIARY, "--rounds", 2, "--one-at-a-time"], 2),
        (["run", "--prompt", DIARY, "--rounds", 1, "--fail-on", "outputs_differ", "--cache", "allow"], 1),
        (["sweep", "--prompt", DIARY, "--rounds", 1, "--over", "num_ctx=1024,2048"], 2),
    ],
    ids=["a workload", "no room for a marker", "one at a time", "replies compared", "a sweep"],
)
def test_no_way_of_running_sends_it_more(ollama, arguments, requests):
    done = llmduel(arguments[0], f"{ollama.url}#m", f"{ollama.url}#far", *arguments[1:])
    assert [post.max_tokens > 16 for post in forwarded(ollama)] == [True] * requests
    assert "runs on models.example" in " ".join(done.stdout.split())


def test_a_quality_check_sends_it_only_the_prompts_of_the_check(ollama):
    ollama.predict = lambda text: reply(text[-150:], 0, tokens=4)
    done = llmduel("quality", f"{ollama.url}#m", f"{ollama.url}#far", "--json", "-")
    # Those of the timed duel, and then those with logprobs.
    assert {(post.max_tokens, post.body.get("logprobs")) for post in forwarded(ollama)} == {(64, None), (32, True)}
    assert ("runs_elsewhere", "b") in codes(json.loads(done.stdout))


def test_it_neither_contends_nor_waits_to_cool_nor_loads(ollama, monkeypatch):
    ending = frames.ending
    monkeypatch.setattr(frames, "ending", lambda *given: [each | {"load_duration": 5e9} for each in ending(*given)])
    duel = play(*[target(ollama, model="far")] * 2, mode="parallel", cool_to=1)
    assert {finding.code for finding in findings(duel)} & {"contention", "did_not_cool", "model_loaded"} == set()
    assert (duel.waits, duel.runs[0].usage.load_ms) == ([], 5000)
    assert missing_text(duel.readings[-1].memory["a"].rss_missing) == "on models.example"


async def test_it_is_not_rendered_kept_awake_or_unloaded(ollama):
    server = await opened(ollama, model="far")
    await server.keep_awake()
    await server.unload()
    assert (await server.render(as_prompt(DIARY)), ollama.posts) == (None, [])


def test_a_draft_on_the_screen_is_counted_without_it(ollama):
    with open_comparison(*[target(ollama, model="far")] * 2) as comparison:
        comparison.start(lambda controller: controller.connect())
        comparison.count_draft(Plan(as_prompt(DIARY)))
        follow(comparison, comparison.duel, lambda duel: len(duel.drafts) == 2)
    assert ollama.posts == []


def test_like_does_not_ask_it_for_settings(ollama, tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    done = llmduel("run", f"{ollama.url}#far", f"{write_program(tmp_path)}#m.gguf", "--like", "b:a")
    assert (done.returncode, "shows no settings" in " ".join(done.stderr.split()), ollama.posts) == (2, True, [])


def test_a_watch_forwards_only_the_apps_requests(ollama, watching):  # noqa: F811
    watched = watching(ollama.port)
    runs = [
        watched.send(model=model, options={"num_ctx": size})
        for model, size in (("m", 512), ("far", 512), ("far", 1024), ("m", 512))
    ]
    assert len(forwarded(ollama)) == 2
    assert [run.flags for run in runs] == [(), ("runs_elsewhere",), ("runs_elsewhere",), ()]
    (finding,) = findings(watched.comparison.experiment)
    assert finding.summary.startswith("Request 2, to far: The server's model runs on models.example")


def test_doctor_marks_it_and_sends_it_nothing(ollama):
    found = checks(f"{ollama.url}#far", ollama)
    assert found["A", "model"]["found"] == "far, runs on models.example"
    assert found["A", "process"]["found"].startswith("on models.example")
    assert "also has far (on models.example)" in found["B", "model"]["advice"]
    assert forwarded(ollama) == []


async def test_the_picker_marks_it(ollama):
    app = PickerApp(await discover([ollama.port]))
    async with app.run_test():
        await until(app, "far  (runs on models.example)", "2 of 2 models")


def test_lm_studio_cannot_be_checked(serve):
    done = llmduel("run", serve("lmstudio"), "--rounds", 1, "--warmup", 0, "--fail-on", "runs_elsewhere")
    assert (done.returncode, "does not say where a model runs" in " ".join(done.stderr.split())) == (1, True)


def test_context_gives_no_advice_that_only_a_local_model_could_follow(serve):
    server = serve(version=CURRENT_OLLAMA, cloud=CLOUD, loaded=False, context_length=512)
    said = " ".join(llmduel("context", f"{server.url}#far").stdout.split())
    assert "runs on models.example, which sets its context length" in said
    assert "OLLAMA_CONTEXT_LENGTH" not in said and "no test prompt" not in said
