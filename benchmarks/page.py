"""What drawing the page costs the model: decode rate through the page, against the engine alone, alternating.

python -m benchmarks.page [--model REF] [--rounds N]
"""

import argparse
import json
from typing import Any

from gradio_client import Client
from playwright.sync_api import expect, sync_playwright

from benchmarks.chat_cases import PASSAGE
from benchmarks.servers import running, workbench_command
from benchmarks.timing import alternate
from scripts.chromium import launch_chromium
from tests.browser.actions import unfold
from workbench.chat.contract import ChatRequest, Sampling, Turn
from workbench.chat.conversation import Conversation, Entry, read_conversation
from workbench.chat.service import ChatService
from workbench.settings import Settings

QUESTION = "Write a long story about a lighthouse."
TOKENS, SEED = 160, 1
STORED = "localStorage['workbench-conversation']"


def long_history() -> Conversation:
    """100 turns to display. The last is too long to keep, so the model sees only the new question, as in the rest."""
    turns = [(Entry("user", f"Question {n}?"), Entry("assistant", f"**Answer {n}.** {PASSAGE}")) for n in range(99)]
    return Conversation(
        "", (*(entry for turn in turns for entry in turn), Entry("user", "More?"), Entry("assistant", PASSAGE * 40))
    )


def last_rate(stored: str) -> float:
    stats = read_conversation(stored).messages[-1].stats
    assert stats and stats.decode_rate and stats.completion_tokens == TOKENS, stats
    return stats.decode_rate


def engine_alone(chat: ChatService) -> float:
    request = ChatRequest(messages=(Turn("user", QUESTION),), sampling=Sampling(seed=SEED), max_tokens=TOKENS)
    finished = chat.submit(request).collect().finished
    assert finished and finished.decode_rate
    return finished.decode_rate


def light_client(url: str) -> float:
    client = Client(url, verbose=False)
    labels = {
        item["label"]: item["parameter_name"]
        for item in client.view_api(print_info=False, return_format="dict")["named_endpoints"]["/send"]["parameters"]
    }
    values = dict.fromkeys(list(labels.values())[:1], "") | {labels["System prompt"]: ""}
    values |= {labels["Message"]: QUESTION, labels["Max tokens"]: str(TOKENS), labels["Seed"]: str(SEED)}
    job = client.submit(**values, api_name="/send")
    job.result()
    client.close()
    return last_rate(
        [value for output in job.outputs() for value in output if str(value).startswith('{\n "format')][-1]
    )


def in_chromium(browser: Any, url: str, history: Conversation) -> float:
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.add_init_script(f"{STORED} = {json.dumps(history.to_json())}")
        page = context.new_page()
        page.goto(url)
        expect(page.locator(".chat-reply")).to_have_count(len(history.messages) // 2, timeout=60_000)
        unfold(page, "Sampling")
        page.get_by_label("Max tokens").fill(str(TOKENS))
        page.get_by_label("Seed").fill(str(SEED))
        page.locator("#chat-message textarea").fill(QUESTION)
        page.wait_for_timeout(1500)  # let loading the page finish
        page.keyboard.press("Enter")
        page.wait_for_function(f"{STORED}.includes('finish_reason')", polling=500, timeout=120_000)
        return last_rate(page.evaluate(STORED))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with (
        running(workbench_command(arguments.model)) as server,
        ChatService(Settings(model=arguments.model)) as chat,
        sync_playwright() as playwright,
    ):
        chat.load()
        browser = launch_chromium(playwright)
        contenders = {
            "engine alone": lambda: engine_alone(chat),
            "light client": lambda: light_client(server.url),
            "Chromium": lambda: in_chromium(browser, server.url, Conversation()),
            "Chromium after 100 turns": lambda: in_chromium(browser, server.url, long_history()),
        }
        rates = alternate(contenders, arguments.rounds)
    for name, rate in rates.items():
        print(f"{name}: {rate:.1f} tokens/s ({rate / rates['engine alone']:.2f}x)")


if __name__ == "__main__":
    main()
