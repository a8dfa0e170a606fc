from backends.analysis.truncation import check_prompt
from tests.support.driving import play, target


def test_anthropics_route_reads_the_whole_prompt_on_both_engines(ollama, llama):
    sides = (target(server, api="anthropic", chosen={"max_tokens": 4}) for server in (ollama, llama))
    duel = play(*sides, [("system", "Be brief."), ("user", "Tell me of lighthouses.")], rounds=2, cache="allow")
    for run in duel.measured():
        assert (run.ok, run.ended.stop_reason, run.usage.output_tokens) == (True, "length", 4)
        assert check_prompt(run).state == "intact"
    assert duel.measured("b")[1].usage.cached_tokens > 0
