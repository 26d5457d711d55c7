"""The chat, through a pseudo-terminal."""

import re

import pexpect
import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLOSING_LINE = re.compile(r"prompt (\d+)(?: \((\d+) cached\))? at .* answer (\d+) at")


@pytest.fixture
def chat(zubda, hub_folder):
    children = []

    def start(*flags):
        child = pexpect.spawn(
            str(zubda.path), ["run", str(hub_folder(MODEL)), *flags], encoding="utf-8", timeout=120
        )
        children.append(child)
        child.expect_exact("> ")
        return child

    yield start
    for child in children:
        child.close(force=True)


def finish_turn(child):
    """The answer, and the prompt's length, its cached part and the answer's length."""
    child.expect(CLOSING_LINE)
    text, counts = child.before, [int(count or 0) for count in child.match.groups()]
    child.expect_exact("> ")
    return text, *counts


def ask(child, message):
    child.sendline(message)
    return finish_turn(child)


def test_keeps_its_cache(chat):
    child = chat("--max-tokens", "24")
    _, first_prompt, cached, first_answer = ask(child, "My name is Orla.")
    assert cached == 0
    cached = ask(child, "What is my name?")[2]
    assert cached >= first_prompt + first_answer - 1
    child.sendline("/clear")
    child.expect_exact("> ")
    assert ask(child, "My name is Orla.")[1] == first_prompt
    child.sendeof()
    child.expect(pexpect.EOF)
    assert child.wait() == 0


def test_ctrl_c_stops_the_answer_and_keeps_the_chat(chat):
    child = chat("--max-tokens", "3000", "--stop", "\u2603")
    child.sendline("Tell a very long tale of a dragon.")
    child.expect(r"tale of a dragon\.\r\n.{30}")
    child.sendintr()
    _, first_prompt, _, length = finish_turn(child)
    assert 0 < length < 100
    child.sendintr()
    child.expect_exact("/exit")
    child.sendline("Go on.")
    child.expect(r"Go on\.\r\n.{5}")
    child.sendintr()
    assert finish_turn(child)[2] > first_prompt


def test_a_message_too_long_is_refused_and_the_chat_goes_on(chat):
    child = chat("--context", "80", "--max-tokens", "4")
    child.sendline("word " * 100)
    child.expect(r"the prompt has \d+ tokens, but the context holds 80")
    child.expect_exact("> ")
    assert ask(child, "Hello")[1] < 40
