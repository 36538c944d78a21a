"""What an empty conversation shows."""

from typing import Any

from workbench.chat.welcome import example_picture_urls
from workbench.web.page import Page


def welcome(page: Page) -> dict[str, Any]:
    t, settings = page.t, page.settings
    prompts = (
        t("Explain in two sentences why small language models suit edge devices."),
        t("Write a Python function that checks whether a number is prime."),
        t("Give me three tips for a first hiking trip."),
        t("Write a four-line poem about a robot that lives on one battery."),
    )
    kiosk = page.policy.is_kiosk
    heading = t("Welcome. Touch a question, or type your own.") if kiosk else t("Ask anything, or try one of these")
    return {
        "heading": settings.welcome or heading,
        "prompts": prompts if settings.example_prompts is None else settings.example_prompts,
        "pictures": example_picture_urls(settings),
    }
