"""What drawing the page costs the model: decode rate through the page, against the engine alone, alternating.

python -m benchmarks.page [--model REF] [--rounds N]
"""

import argparse
import json
import secrets
from collections.abc import Sequence
from typing import Any

import httpx
from playwright.sync_api import expect, sync_playwright

from benchmarks.chat_cases import PASSAGE
from benchmarks.servers import running, workbench_command
from benchmarks.timing import alternate
from scripts.chromium import launch_chromium
from tests.browser.actions import downloaded, import_file, reload, replies, set_sampling
from workbench.chat.conversation import Conversation, Entry, read_conversation
from workbench.chat.options import Options
from workbench.chat.service import ChatService
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, Sampling
from workbench.settings import Settings

QUESTION = "Write a long story about a lighthouse."
TOKENS, SEED = 160, 1
# It waits without polling, which would itself take CPU from the model.
WATCH_FOR_THE_END = """() => { window.replyEnded = new Promise((done) => {
    const stop = document.querySelector("#chat-stop");
    new MutationObserver((changes) => changes.some((change) => change.oldValue === null) && stop.hidden && done())
        .observe(stop, { attributeFilter: ["hidden"], attributeOldValue: true });
}); }"""


def turns(count: int) -> tuple[Entry, ...]:
    pairs = [(Entry("user", f"Question {n}?"), Entry("assistant", f"**Answer {n}.** {PASSAGE}")) for n in range(count)]
    return tuple(entry for pair in pairs for entry in pair)


def long_history() -> list[Conversation]:
    """100 turns to display. The last is too long to keep, so the model sees only the new question, as in the rest."""
    return [Conversation("", (*turns(99), Entry("user", "More?"), Entry("assistant", PASSAGE * 40)))]


def many_saved() -> list[Conversation]:
    """An empty one to ask in, and 100 of ten turns each in the list."""
    return [Conversation(title="Open"), *(Conversation("", turns(10), title=f"Saved {n}") for n in range(100))]


def last_rate(stored: str | bytes) -> float:
    stats = read_conversation(stored).messages[-1].stats
    assert stats and stats.decode_rate and stats.completion_tokens == TOKENS, stats
    return stats.decode_rate


def engine_alone(chat: ChatService) -> float:
    request = ChatRequest(messages=(Turn("user", QUESTION),), sampling=Sampling(seed=SEED), max_tokens=TOKENS)
    finished = chat.submit(request).collect().finished
    assert finished and finished.decode_rate
    return finished.decode_rate


def light_client(url: str) -> float:
    """It asks for each frame as the page does, and draws none."""
    asked = Conversation("", (Entry("user", QUESTION),), options=Options(max_tokens=str(TOKENS), seed=str(SEED)))
    headers = {"Reply-Key": secrets.token_hex(16)}
    with httpx.Client(base_url=f"{url}/page/en/chat", headers=headers, timeout=120) as page:
        frame = page.post("/reply", content=asked.to_json()).json()
        while not frame["ended"]:
            frame = page.get("/reply", params={"wait": True}).json()
    return last_rate(json.dumps(json.loads(asked.to_json()) | {"messages": [frame["message"]]}))


def in_chromium(browser: Any, url: str, saved: Sequence[Conversation]) -> float:
    """The question is asked in the first of `saved`."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.goto(url)
        expect(page.locator("#chat-gauge")).to_contain_text("Context: 0", timeout=120_000)
        if saved:
            documents = [json.loads(conversation.to_json()) for conversation in saved]
            import_file(
                page,
                json.dumps({"format": "workbench-conversations", "version": 1, "conversations": documents}).encode(),
            )
            expect(page.locator(".chat-row")).to_have_count(len(saved), timeout=120_000)
            expect(replies(page)).to_have_count(len(saved[0].messages) // 2, timeout=120_000)
            reload(page)
        set_sampling(page, max_tokens=TOKENS)
        page.get_by_label("Seed").fill(str(SEED))
        page.locator("#chat-message textarea").fill(QUESTION)
        page.wait_for_timeout(2500)  # let loading the page finish
        page.evaluate(WATCH_FOR_THE_END)
        page.keyboard.press("Enter")
        page.evaluate("window.replyEnded")
        return last_rate(downloaded(page, page.locator("#chat-export")))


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
            "Chromium": lambda: in_chromium(browser, server.url, []),
            "Chromium after 100 turns": lambda: in_chromium(browser, server.url, long_history()),
            "Chromium with 100 conversations saved": lambda: in_chromium(browser, server.url, many_saved()),
        }
        rates = alternate(contenders, arguments.rounds)
    for name, rate in rates.items():
        print(f"{name}: {rate:.1f} tokens/s ({rate / rates['engine alone']:.2f}x)")


if __name__ == "__main__":
    main()
