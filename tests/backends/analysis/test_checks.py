import pytest
from msgspec.structs import replace

from backends.analysis.replies.reply_faults import Check, Expected, check_replies, faults_of, meets_expect
from backends.analysis.run import Run
from backends.model import events
from backends.model.observations import CallPiece
from backends.model.requests import Tool, user_prompt

SCHEMA = {"type": "array", "items": {"type": "integer"}}


def reply(text, stop="length", asked="Go on.", reasoning="", call=None, status=None, settings=None, **fields):
    run = Run(
        events.RunStarted(0, 1, "a", 1, "measured", 1), replace(user_prompt(asked), **fields), None, settings or {}
    )
    run.apply(events.TextArrived(1, 1, text, reasoning, calls=(CallPiece(0, *call),) if call else ()))
    run.apply(events.RunEnded(2, 1, status or ("ok" if text or reasoning or call else "empty"), stop))
    return run


@pytest.mark.parametrize(
    ("text", "check"),
    [
        ("", Check.EMPTY),
        ("\n" * 30, Check.EMPTY),
        ("It is" + " the" * 20, Check.LOOP),
        ("A list of you" + " that I" * 12 + " that one of the", Check.LOOP),
        ("!" * 24, Check.LOOP),
        ("秋天" + "的山" * 10 + "\ufffd", Check.LOOP),
        ("Yes. " + "I am a boat on the sea. " * 3 + "I am", Check.LOOP),
        ("caf\ufffd noir", Check.BROKEN_CHARACTERS),
        *((text.encode().decode("latin-1"), Check.BROKEN_CHARACTERS) for text in ("café", "Привет", "你好", "नमस्ते")),
        ("It’s".encode().decode("cp1252"), Check.BROKEN_CHARACTERS),
        ("TheĠcatĠsat", Check.BROKEN_CHARACTERS),
        *((f"Done.{token}", Check.SPECIAL_TOKEN) for token in ("<|im_end|>", "</s>", "<end_of_turn>", "<0x0A>")),
    ],
)
def test_a_fault_is_found(text, check):
    assert list(faults_of(reply(text))) == [check]


@pytest.mark.parametrize(
    "text",
    [
        "| Town | Size | Age | Rank |\n|------|------|------|------|------|------|------|---",
        "grid = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,",
        "0." + "3" * 30,
        "Title\n" + "=" * 40,
        "1. Apples\n2. Apples, red\n3. Apples, green\n4. Apples",
        "秋天的山林里，红叶飘飘，哈哈哈哈\ufffd",
        "बारिश धीरे धीरे गिरती है\ufffd\ufffd",
        "„groß“, « été… », AMANHÃ», SÃO, Ġenna, Ångström",
        "ChatML ends a turn with `<|im_end|>`. Use <s>old</s> for that, or f <| x |> g.",
    ],
)
def test_ordinary_text_raises_no_alarm(text):
    assert not faults_of(reply(text))


def test_what_the_prompt_quotes_or_asks_for_is_no_fault():
    assert not faults_of(reply("<|im_end|> ends a turn.", asked="What is <|im_end|>?"))
    assert not faults_of(reply("cafÃ© is mojibake.", asked="Why do I see Ã©?"))
    assert not faults_of(reply("la " * 20, asked="Go on: la la la la"))
    assert not faults_of(reply("hello " * 20, "stop", asked="Say hello 20 times."))
    assert Check.LOOP in faults_of(reply("hello " * 20, "stop"))
    assert Check.BROKEN_CHARACTERS in faults_of(reply("caf\ufffd", "stop"))


@pytest.mark.parametrize(
    ("text", "stop", "bad"),
    [
        ("[1, 2]", "stop", False),
        ("[1, 2", "length", False),
        ("[1, 2", "stop", True),
        ('["x"]', "stop", True),
        ("[NaN]", "stop", True),
        ("Sure, here", "length", True),
    ],
)
def test_json_is_held_to_the_requested_schema(text, stop, bad):
    for asked in ({"response_format": SCHEMA}, {"settings": {"format": SCHEMA}}):
        assert list(faults_of(reply(text, stop, **asked))) == [Check.BAD_JSON] * bad


def test_a_tool_call_is_bad_unless_the_limit_truncated_it():
    tools = (Tool("forecast"),)
    assert faults_of(reply("", "stop", call=("other", "{}"), tools=tools)) == {Check.BAD_TOOL_CALL: "other"}
    assert not faults_of(reply("", call=("forecast", '{"to'), tools=tools))
    assert not faults_of(reply("", tools=tools))


def test_only_a_finished_answer_can_be_wrong():
    runs = [
        reply("Un cafe\u0301 et", expect="café"),
        reply("Un thé.", "stop", expect="café"),
        reply("Let me see", expect="café"),
        reply("", "stop", reasoning="café?", expect="café"),
        reply("", status="error", expect="café"),
        reply("No expect.", "stop"),
    ]
    assert [meets_expect(run) for run in runs] == [True, False, None, None, None, None]
    checked = check_replies(runs)
    assert (checked.replies, checked.expected, checked.expected.rate) == (5, Expected(1, 1, 2), 0.5)


def side(looping, prompts=20):
    return [reply(f"{'so ' * 20 if n in looping else 'Fine'}", asked=f"Q{n}") for n in range(prompts)]


def test_a_fault_that_a_shares_is_told_from_a_side_s_own():
    (faults,) = check_replies(side({0, 1, 5}), side({0, 1, 2})).faults
    assert (faults.count, faults.own, faults.example.prompt.text) == (3, 1, "Q5")


@pytest.mark.parametrize(
    ("ours", "of_a", "worse"),
    [
        (side(range(20)), side(range(20)), False),
        (side(range(8)), side(range(8, 12)), False),
        (side(range(2)) * 10, side(()) * 10, False),
        (side(range(7)), side(()), True),
        (side(range(3), 3), side((), 3), True),
        (side(range(20)), [], False),
    ],
)
def test_a_side_is_worse_only_beyond_chance(ours, of_a, worse):
    assert check_replies(ours, of_a).worse_than_a is worse
