"""What an empty conversation shows."""

from typing import Any

from workbench.chat.welcome import example_picture_urls
from workbench.web.page import Page


def welcome(page: Page) -> dict[str, Any]:
    t, settings = page.t, page.settings
    if page.policy.is_kiosk:
        heading, alone = t("Welcome. Touch a question, or type your own."), t("Welcome. How can I help?")
    else:
        heading, alone = t("Ask anything, or try one of these"), t("How can I help?")
    return {
        "heading": settings.welcome or heading,
        "headingAlone": settings.welcome or alone,
        "pictures": example_picture_urls(settings),
    }


def questions(page: Page) -> tuple[str, ...]:
    """The operator's, or else the model's topics. The built-in ones suit only a model for general use."""
    t, info = page.t, page.chat.info
    if page.settings.example_prompts is not None:
        return page.settings.example_prompts
    if info and (info.cites_sources or info.task or not info.generates_tokens):
        return info.topics
    if not info and page.policy.is_kiosk:  # it is not known yet what the model is for
        return ()
    return (
        t("Explain in two sentences why small language models suit edge devices."),
        t("Write a Python function that checks whether a number is prime."),
        t("Give me three tips for a first hiking trip."),
        t("Write a four-line poem about a robot that lives on one battery."),
    )
