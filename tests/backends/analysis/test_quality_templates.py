import pytest

from backends.commands.quality.templates import template_difference
from backends.model.requests import Message, Prompt, user_prompt

ASKED = "Why is the sky blue?"
USER, REPLY = f"<|im_start|>user\n{ASKED}<|im_end|>\n", "<|im_start|>assistant\n"
CHATML = USER + REPLY


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (CHATML, f"<|im_start|>system\nYou are helpful.<|im_end|>\n{CHATML}"),
        (CHATML, f"<s>{CHATML} "),
        (CHATML, CHATML.replace(ASKED, f"{ASKED} /no_think") + "<think>\n\n</think>\n\n"),
        (f"<s>[INST] {ASKED} [/INST]", f"[INST] <<SYS>>\nBe kind.\n<</SYS>>\n\n{ASKED}[/INST] "),
        (f"<bos><start_of_turn>user\n{ASKED}<end_of_turn>", f"<start_of_turn>user\nBe kind.\n\n{ASKED}<end_of_turn>"),
        (f"USER: {ASKED}\nASSISTANT:", f"A chat with an assistant. USER: {ASKED} ASSISTANT:"),
    ],
)
def test_what_two_engines_commonly_differ_in_is_harmless(one, other):
    assert template_difference(user_prompt(ASKED), one, other) is None
    assert template_difference(user_prompt(ASKED), other, one) is None


@pytest.mark.parametrize(
    ("render", "difference"),
    [
        (CHATML.replace(ASKED, ""), "loses_text"),
        (CHATML.replace(ASKED, ASKED[:9]), "loses_text"),
        (USER, "turns"),
        (ASKED, "turns"),
        (f"[INST] {ASKED} [/INST]", "turns"),
        (CHATML.replace("user", "system"), "turns"),
        (CHATML.replace("<|im_end|>", ""), "turns"),
        (CHATML.removeprefix("<|im_start|>user"), "turns"),
    ],
)
def test_a_lost_message_and_other_turns_matter(render, difference):
    assert template_difference(user_prompt(ASKED), CHATML, render) == difference


def test_system_text_may_move_but_not_go():
    turns = (Message("user", "Hello there."), Message("assistant", "Good day."), Message("user", ASKED))
    prompt = Prompt((Message("system", "Be terse."), *turns))
    first = f"[INST] Be terse.\n\nHello there.[/INST] Good day.</s>[INST] {ASKED}[/INST]"
    last = f"[INST] Hello there.[/INST] Good day.</s>[INST] Be terse.\n\n{ASKED}[/INST]"
    gone = last.replace("Be terse.", "")
    assert template_difference(prompt, first, last) is None
    assert template_difference(prompt, first, gone) == "loses_text"
    assert template_difference(prompt, gone, first) == "a_loses_text"
    assert template_difference(prompt, first, first.replace("Good day.", "")) == "turns"
