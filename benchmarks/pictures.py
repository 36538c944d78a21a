"""The first token of a question about a picture, beside llama-server with the same files and budget, alternating.

python -m benchmarks.pictures PATH/TO/llama-server [--model REF] [--image-tokens N]... [--rounds N]

The two cut a picture into different numbers of tiles at one budget, so each line also gives both prompts' sizes.

The manual's KL figures come from three questions about a drawing and a photo, each one tile, with the same projector.
llama.cpp rounds a layer's inputs to the type of its weights, which is why BF16 loses more than F16.
"""

import argparse
import io
import random
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.servers import Running, running, workbench_command
from benchmarks.timing import alternate
from workbench.convert.resolve import runnable_gguf
from workbench.core.machine import usable_threads
from workbench.models.identify import projector_of
from workbench.models.locate import find_model
from workbench.prompts.messages import Picture, Turn
from workbench.settings import Settings

CASES = {"a 640x480 photo": (640, 480), "a picture that fits one tile": (400, 300)}


def new_picture(size: tuple[int, int]) -> Picture:
    """Never the same twice, so that no cache can answer. What it shows does not change the work."""
    file = io.BytesIO()
    Image.frombytes("RGB", (16, 12), random.randbytes(16 * 12 * 3)).resize(size).save(file, "JPEG")
    return Picture(file.getvalue())


def first_token_seconds(server: Running, size: tuple[int, int], prompts: dict[Running, int]) -> float:
    question = Turn("user", "What is in this picture?", pictures=(new_picture(size),))
    reply = server.chat([question.to_message()], max_tokens=2, temperature=0)
    prompts[server] = reply.prompt_tokens
    return reply.first_token_seconds


def compare(peer_program: Path, model: Path, budget: int, rounds: int) -> None:
    threads, prompts = ["--threads", usable_threads()], dict[Running, int]()
    vision = ["--mmproj", projector_of(model), "--image-max-tokens", budget]
    with (
        running([*workbench_command(model), "--no-page", "--image-tokens", budget, *threads]) as ours,
        running([peer_program, "-m", model, "-c", 4096, *vision, *threads]) as peer,
    ):
        for name, size in CASES.items():
            own, other = (partial(first_token_seconds, server, size, prompts) for server in (ours, peer))
            seconds = alternate({"own": own, "other": other}, rounds)
            print(
                f"{name}, budget {budget}: workbench {seconds['own']:.2f} s for {prompts[ours]} tokens; "
                f"llama-server {seconds['other']:.2f} s for {prompts[peer]} "
                f"({seconds['other'] / seconds['own']:.2f}x sooner)",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="llama-server, built for this CPU from the same llama.cpp source")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--image-tokens", type=int, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model = runnable_gguf(find_model(arguments.model, Settings()), Settings())
    for budget in arguments.image_tokens or [Settings().image_tokens]:
        compare(arguments.peer, model, budget, arguments.rounds)


if __name__ == "__main__":
    main()
