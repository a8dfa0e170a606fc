import gc
import random
import weakref

import pytest
from msgspec.structs import replace

from backends.analysis.prompts.cache_tracker import MOST_REQUESTS
from backends.analysis.prompts.cache_use import ChangeKind, MissCause
from backends.commands import conditions_held, conditions_unchecked, findings
from backends.commands.watch.findings import request_findings
from backends.commands.watch.requests import KEPT_RUNS
from backends.commands.watch.textless import textless
from backends.model.reasons import LoadCause
from backends.model.requests import Message, Tool
from tests.support.cached_server import SIDE_STYLES, CachedServer, Chat, clocked, prose, turn_events
from tests.support.folded import Folded

CODES = ("prefix_changed", "cache_missed")
TOOLS = [Tool(name, prose(name, 40), {"type": "object"}) for name in ("search", "read", "write")]
either_server = pytest.mark.parametrize("reports", [True, False], ids=["cached tokens", "times only"])


def told(duel):
    return {finding.code: finding for finding in findings(duel) if finding.code in CODES}


@either_server
def test_interleaved_chats_with_one_system_prompt_each_continue_their_own(reports):
    server = CachedServer(reports=reports)
    chats = [Chat(server, name, tools=TOOLS) for name in "xyz"]
    runs = [chat.turn() for _ in range(3) for chat in chats]
    assert [run.cache.continues for run in runs] == [None, None, None, 1, 2, 3, 4, 5, 6]
    assert [run.cache.lost_tokens for run in runs[3:]] == [0] * 6
    assert not findings(server)


@either_server
@pytest.mark.parametrize("style", SIDE_STYLES)
def test_side_requests_that_quote_the_chat_change_no_prefix(style, reports):
    chat = Chat(CachedServer(reports=reports))
    for _ in range(4):
        chat.turn()
        chat.side_request(style)
        chat.side_request(style, "List three tags for it, as JSON.")
    assert not told(chat.server)


@either_server
@pytest.mark.parametrize("step", [Chat.regenerate, Chat.go_back, lambda chat: chat.go_back(3)])
def test_a_regeneration_an_edit_and_a_branch_are_ordinary(step, reports):
    chat = Chat(CachedServer(slots=1, reports=reports))
    chat.turns(5)
    run = step(chat)
    assert run.cache.continues and run.cache.lost_tokens == 0
    assert chat.turn().cache.continues == run.started.round
    assert not told(chat.server)


@either_server
@pytest.mark.parametrize(("turns", "place"), [(1, 0), (2, 0), (2, 2), (3, 4)])
def test_a_question_that_is_rewritten_while_its_reply_is_kept_is_a_change(turns, place, reports):
    chat = Chat(CachedServer(slots=1, reports=reports))
    for number in range(turns):
        chat.turn(reply=prose(number, 60))
    chat.history[place] = Message("user", "Something else altogether.")
    use = chat.turn().cache
    assert (use.continues, use.change.message, use.code) == (turns, place + 1, "prefix_changed")


def test_a_slight_edit_is_found_in_a_chat_of_few_words():
    chat, question = Chat(CachedServer(slots=1)), "three colours of the rainbow, please, in order, and then stop."
    for asked, reply in (("Say hi.", "Hi."), (f"Name {question}", "Red."), ("And a fruit?", "Fig.")):
        chat.turn(asked, reply=reply)
    chat.history[2] = Message("user", f"List {question}")
    use = chat.turn("And a fish?").cache
    assert (use.continues, use.change.message, use.code) == (3, 3, "prefix_changed")


@either_server
def test_chats_and_branches_that_get_the_same_long_reply_are_not_taken_for_edits(reports):
    server, refusal = CachedServer(reports=reports), prose("refusal", 40)
    chats = [Chat(server, name) for name in "xy"]
    for number in range(3):
        for chat in chats:
            chat.turn(f"Tell me all about the town of {chat.name}, in part {number} of three.", reply=refusal)
    chats[0].go_back(2)
    chats[0].regenerate()
    chats[1].go_back(3)
    chats[1].turn()
    assert not told(server)


def test_a_chat_whose_start_was_not_seen_is_no_edit_of_one_with_the_same_greeting():
    server, greeting = CachedServer(slots=1), "I have read the document. What would you like to know about it?"
    Chat(server).turn(prose("one", 200), reply=greeting)
    other = Chat(server)
    other.history = [Message("user", prose("another", 200)), Message("assistant", greeting)]
    other.turn()
    assert not told(server)


def test_a_batch_of_more_chats_than_are_remembered_with_one_stock_reply_has_no_edit():
    server = CachedServer(slots=1)
    chats = [Chat(server, system="Be brief.") for _ in range(MOST_REQUESTS + 2)]
    for number, chat in enumerate(chats):
        chat.turn(prose(number, 100), reply=prose("stock", 80))
    for chat in chats[:3]:
        chat.turn()
    assert not told(server)


@either_server
def test_a_clock_in_the_system_prompt_is_shown_with_what_it_costs(reports):
    plain = Chat(CachedServer(reports=reports)).turns(3)
    runs = clocked(server := CachedServer(reports=reports))
    for run, usual in zip(runs[1:], plain[1:], strict=True):
        change = run.cache.change
        assert (change.kind, change.message, change.char) == (ChangeKind.CLOCK, 0, len("The time is 12:0"))
        assert run.cache.lost_ms == pytest.approx(run.usage.prefill_ms - usual.usage.prefill_ms, rel=0.02)
    (finding,) = findings(server)
    total_s = sum(run.cache.lost_ms for run in runs[1:]) / 1000
    cost = f"~{total_s / 2:.1f} s a turn (~{total_s:.1f} s in all)"
    assert finding.summary.startswith("The app changed the time in the system prompt, so the server processed ~")
    assert finding.summary.endswith(f"tokens again in 2 requests, which cost {cost}.")
    assert finding.detail.startswith("Request 2 differs from request 1 at character 17 of the system prompt: ")
    assert "“The time is 12:00." in finding.detail and "became “The time is 12:01." in finding.detail
    assert ("inferred" in finding.detail) is not reports


def test_an_opened_request_has_its_own_change():
    runs = clocked(server := CachedServer())
    (finding,) = request_findings(server.duel, runs[2])
    assert "each turn" not in finding.summary
    assert finding.detail.startswith("Request 3 differs from request 2") and "12:02" in finding.detail


@pytest.mark.parametrize("instructions", ["Answer from this text, and say where it does not tell. " * 3, ""])
def test_retrieved_text_in_the_system_prompt_is_flagged_as_often_as_it_is_counted(instructions):
    chat, runs = Chat(CachedServer()), []
    for turn in range(4):
        chat.system = f"{instructions}{turn} {prose(turn, 300)}"
        runs.append(chat.turn())
    # With nothing in common, only the next turn tells a request from a side request.
    flagged = runs[1:] if instructions else runs[1:-1]
    assert [run for run in runs if run.flags == ("prefix_changed",)] == flagged
    assert {(run.cache.change.message, run.cache.change.char) for run in flagged} == {(0, len(instructions))}
    assert chat.server.watch.hits["prefix_changed"].count == len(flagged)
    assert f"in {len(flagged)} requests" in told(chat.server)["prefix_changed"].summary


def commands(server, systems, **keys):
    """Each is a chat of its own."""
    return [
        server.ask(Message("system", system), Message("user", prose(f"command {number}", 6)), **keys)
        for number, system in enumerate(systems)
    ]


@either_server
@pytest.mark.parametrize("ending", ["", " It is {n} degrees outside."])
def test_a_clock_before_the_instructions_of_one_turn_requests_is_found(reports, ending):
    rules = ". ".join(prose(line, 12) for line in range(40))
    systems = [f"The time is 08:1{n}. {rules}.{ending.format(n=n)}" for n in range(3)]
    runs = commands(server := CachedServer(slots=1, reports=reports), systems)
    assert [run.flags for run in runs] == [(), ("prefix_changed",), ("prefix_changed",)]
    assert runs[1].cache.lost_tokens == pytest.approx(runs[1].usage.prompt_tokens, rel=0.1)
    assert told(server)["prefix_changed"].summary.startswith("The app changed the time in the system prompt, so")


def test_other_text_that_differs_in_every_one_turn_request_is_found_at_its_third_version():
    runs = commands(CachedServer(), [f"Request id {n}. {prose(0, 400)}" for n in range(4)])
    assert [bool(run.flags) for run in runs] == [False, False, True, True]


@either_server
@pytest.mark.parametrize(
    "system",
    [
        lambda n: prose(0, 400),
        lambda n: prose(n, 400),
        lambda n: f"{prose(0, 400)} The time is 08:1{n}.",
        lambda n: f"{prose(0, 400)} Retrieved: {prose(n + 1, 100)}",
        lambda n: f"The time is 08:1{n}. {prose(n, 400)}",
        lambda n: f"The time is 08:1{n}. Be brief.",
        lambda n: f"You are {('Ann', 'Bob')[n % 2]}. {prose(0, 400)}",
    ],
    ids=["same", "unrelated", "clock last", "retrieved last", "only the clock in common", "short", "two assistants"],
)
def test_one_turn_requests_that_lose_nothing_to_a_change_raise_no_alarm(system, reports):
    commands(server := CachedServer(reports=reports), map(system, range(6)))
    assert not told(server)


def test_old_turns_dropped_from_the_front():
    chat = Chat(CachedServer())
    chat.turns(4)
    del chat.history[:2]
    use = chat.turn().cache
    assert (use.continues, use.change.kind, use.change.message, use.code) == (4, ChangeKind.DROPPED, 1, CODES[0])


@pytest.mark.parametrize(("tools", "kind"), [(TOOLS[::-1], ChangeKind.TOOL_ORDER), (TOOLS[1:], ChangeKind.TOOLS)])
def test_a_change_in_the_tools_is_in_no_message(tools, kind):
    chat = Chat(CachedServer(), tools=TOOLS)
    chat.turn()
    use = chat.turn(tools=tools).cache
    assert (use.change.kind, use.change.message, use.code) == (kind, None, "prefix_changed")


@pytest.mark.parametrize("tagged", [True, False])
def test_reasoning_that_was_sent_back_and_is_later_stripped(tagged):
    chat, thought = Chat(CachedServer()), prose("thought", 50)
    chat.turn()
    answer = chat.history[1]
    thinking = {"content": f"<think>{thought}</think>{answer.content}"} if tagged else {"reasoning": thought}
    chat.history[1] = replace(answer, **thinking)
    chat.turn()
    chat.history[1] = answer
    use = chat.turn().cache
    assert (use.continues, use.change.kind, use.change.message, use.code) == (2, ChangeKind.REASONING, 2, CODES[0])


@either_server
def test_a_chat_that_moves_to_another_model_had_no_cache_there(reports):
    chat = Chat(CachedServer(slots=1, reports=reports))
    runs = [chat.turn(model=model) for model in ("m", "other", "m", "other")]
    assert [run.cache.continues for run in runs] == [None, None, 1, 2]
    assert not told(chat.server)


@either_server
@pytest.mark.parametrize(
    ("title", "keys", "cause"),
    [
        (True, {}, MissCause.OTHER_REQUEST),
        (False, {"load": LoadCause.KEEP_ALIVE}, MissCause.RELOADED),
        (False, {"extra": {"cache_prompt": False}}, MissCause.SWITCHED_OFF),
    ],
)
def test_a_miss_has_its_cause_and_its_cost(title, keys, cause, reports):
    chat = Chat(CachedServer(slots=1, reports=reports))
    usual = chat.turns(2)[1]
    if title:
        chat.side_request("quoted")
    run = chat.turn(**keys)
    assert (run.cache.continues, run.cache.miss, run.cache.inferred) == (2, cause, not reports)
    assert run.cache.lost_ms == pytest.approx(run.usage.prefill_ms - usual.usage.prefill_ms, rel=0.02)
    assert list(told(chat.server)) == ["cache_missed"]


@pytest.mark.parametrize(("slots", "codes"), [(1, ["cache_missed"]), (100, [])])
def test_a_miss_is_found_although_a_load_hid_the_only_whole_prompts_time(slots, codes):
    chat = Chat(server := CachedServer(slots, reports=False))
    chat.turn(load=LoadCause.FIRST, api="openai", prefill_ms=20_000)
    for number in range(2):
        server.ask(Message("user", f"Give chat {number} a title."))
        run = chat.turn()
    assert (list(told(server)), bool(run.cache.miss)) == (codes, bool(codes))


def test_a_request_that_overlaps_its_twin_could_not_have_had_its_slot():
    server, messages = CachedServer(), (Message("system", prose(0, 400)), Message("user", "Hello"))
    server.ask(*messages, status=None)
    run = server.ask(*messages, cached_tokens=0)
    assert (run.cache.continues, run.cache.lost_tokens, run.flags) == (1, None, ())


def test_a_slow_prefill_beside_another_request_is_no_sign_of_a_miss():
    chat = Chat(server := CachedServer(reports=False))
    chat.turn()
    server.ask(Message("user", "Something else"), status=None)
    assert chat.turn(prefill_ms=5000).cache.lost_tokens is None
    assert not told(server)
    assert list(conditions_unchecked(server, CODES)) == ["cache_missed"]


@pytest.mark.parametrize("seen", [True, False])
def test_no_cost_is_given_where_the_new_tokens_alone_may_take_as_long(seen):
    server = CachedServer(token_ms=1)
    if seen:
        chat = Chat(server, "plain")
        chat.turn()
        chat.turn(prefill_ms=300)
    use = clocked(server, 2, words=150)[1].cache
    assert use.lost_ms is None and use.most_ms == use.lost_tokens
    assert f"cost up to {use.most_ms:.0f} ms" in told(server)["prefix_changed"].summary


def test_fail_on_tells_a_clean_chat_from_one_that_could_not_be_checked():
    chat = Chat(server := CachedServer())
    chat.turn()
    assert tuple(conditions_unchecked(server, CODES)) == CODES
    chat.turn()
    assert not conditions_unchecked(server, CODES) and not conditions_held(server, CODES)
    clocked(server)
    assert list(conditions_held(server, CODES)) == ["prefix_changed"]


def test_a_textless_recording_keeps_the_finding_and_compares_no_stars():
    clocked(server := CachedServer())
    server.end()
    live, replayed = Folded("a"), Folded("a")
    for event in server.events:
        live.apply(event)
        replayed.apply(textless(event, live.duel))
    assert [run.cache for run in replayed.runs] == [None] * 3
    assert [run.flags for run in replayed.runs] == [run.flags for run in server.runs]
    (finding,) = told(replayed).values()
    assert finding.summary == told(server)["prefix_changed"].summary and "12:0" not in finding.message


@pytest.mark.parametrize(("cached", "codes"), [(501, []), (0, ["cache_missed"])])
def test_a_conversation_is_followed_and_a_turn_replayed_alone_claims_nothing(cached, codes):
    first = [Message("user", prose(0, 300))]
    second = turn_events(2, [*first, Message("assistant", "Yes."), Message("user", "Why?")], 512, cached)
    screen, replayed = Folded("a"), Folded("a")
    for event in (*turn_events(1, first, 500, 0), *second):
        screen.apply(event)
    for event in second:
        replayed.apply(event)
    assert screen.runs[0].cache.reusable == 502
    assert [finding.code for finding in findings(screen)] == codes
    assert replayed.runs[0].cache is None and not findings(replayed)


@pytest.mark.slow
def test_a_long_chain_of_requests_is_let_go():
    server, runs = CachedServer(slots=1), []
    for number in range(KEPT_RUNS + 2 * MOST_REQUESTS):
        system = Message("system", f"It is request {number}. {prose(0, 60)}")
        runs.append(weakref.ref(server.ask(system, Message("user", "Is all well?"))))
    gc.collect()
    assert server.watch.hits["prefix_changed"].count == len(runs) - 1
    assert sum(run() is not None for run in runs) <= KEPT_RUNS + 3


def busy_app(chance, steps=30):
    server = CachedServer(reports=chance.random() < 0.5)
    chats = [
        Chat(server, name, chance.choice([None, None, "", "Be brief."]), model=chance.choice("mmn"), tools=tools)
        for name, tools in zip("wxyz", chance.choices([(), TOOLS], k=4), strict=True)
    ]
    for chat in chats:
        chat.turn(chance.choice([None, "Hi"]))
    for _ in range(steps):
        chat = chance.choice(chats)
        match chance.choice(["turn", "turn", "short", "again", "back", "side", "other"]):
            case "turn":
                chat.turn()
            case "short":
                chat.turn(chance.choice(["continue", "yes"]), reply=chance.choice([None, "Done, as you asked."]))
            case "again":
                chat.regenerate()
            case "back":
                chat.go_back(chance.randint(1, len(chat.history) // 2))
            case "side":
                chat.side_request(chance.choice(SIDE_STYLES))
            case "other":
                server.ask(Message("user", prose(chance.random(), chance.randint(1, 200))))
    return server, chats


@pytest.mark.parametrize("seed", range(40))
def test_an_app_that_changes_nothing_raises_no_alarm(seed):
    server, _ = busy_app(random.Random(seed))
    assert not told(server)


@pytest.mark.parametrize("seed", range(40))
def test_a_planted_change_is_found_at_its_message_and_character(seed):
    chance = random.Random(seed)
    _, chats = busy_app(chance, 12)
    chat = chance.choice(chats)
    before = chat.turns(3)[-1]
    place = chance.randrange(len(before.messages) - 1)
    text = before.messages[place].content
    char = chance.randrange(len(text))
    changed = f"{text[:char]}§{text[char + chance.randint(0, 1) :]}"
    if (index := place - bool(chat.system)) < 0:
        chat.system = changed
    else:
        chat.history[index] = replace(chat.history[index], content=changed)
    use = chat.turn().cache
    assert (use.continues, use.change.message, use.change.char) == (before.started.round, place, char)
    assert use.code == "prefix_changed"
