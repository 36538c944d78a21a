"""LoRA's speed and memory beside TRL's, and the score of the file that ships beside the unquantized model's.

python -m benchmarks.lora speed CASES [--system-file F] [--steps 10] [--rounds 3]      needs the extra "benchmarks"
python -m benchmarks.lora quality CASES --test FILE [--schema F] [--size 95MB] [--minutes N]

For speed, both train the same adapter on the same token ids, in batches of 8, each in a fresh process. TRL runs in
fp32 with no gradient checkpointing. Loading and the first two steps are not timed.
"""

import argparse
import json
import multiprocessing
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.timing import in_turn
from workbench.cases.reading import read_job
from workbench.cases.task import Task
from workbench.convert.cache import cached_gguf
from workbench.convert.resolve import source_weights
from workbench.core.machine import threads_for
from workbench.core.memory import peak_memory
from workbench.core.progress import Progress, no_progress
from workbench.engines.llamacpp.backend import GgufVocabulary
from workbench.engines.own_task import KEY, read_own_task
from workbench.llama.model import Model
from workbench.models.checkpoint import Checkpoint
from workbench.quality.evaluation.evaluate import evaluate
from workbench.settings import load_settings
from workbench.training import train
from workbench.training.loop import import_torch
from workbench.training.lora import way
from workbench.training.lora.examples import Example, Speller
from workbench.training.ways import CHAT_BASE

_UNTIMED = 2


def ours(base: Checkpoint, examples: list[Example], dtype: str | None = None) -> list[float]:
    """The time at which each step ended."""
    torch = import_torch()
    from workbench.training.lora.network import Network

    torch.set_num_threads(threads_for(load_settings().threads))
    network = Network(base, 0, attention_only=True, dtype=dtype and getattr(torch, dtype))
    optimizer, ends = torch.optim.AdamW(network.parameters(), way.LEARNING_RATE, fused=True), []
    for start in range(0, len(examples), way.BATCH):
        optimizer.zero_grad()
        network.add_gradients(examples[start : start + way.BATCH])
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        ends.append(time.perf_counter())
    return ends


def with_trl(base: Checkpoint, examples: list[Example]) -> list[float]:
    torch = import_torch()
    import datasets
    import peft
    import transformers
    import trl

    from workbench.training.lora.network import RANK, SCALE

    torch.set_num_threads(threads_for(load_settings().threads))
    ends: list[float] = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    rows = [
        {"input_ids": [*prompt, *answer], "completion_mask": [0] * len(prompt) + [1] * len(answer)}
        for prompt, answer in examples
    ]
    with tempfile.TemporaryDirectory() as folder:
        options = trl.SFTConfig(
            folder,
            per_device_train_batch_size=way.BATCH,
            learning_rate=way.LEARNING_RATE,
            num_train_epochs=1,
            completion_only_loss=True,
            bf16=False,
            gradient_checkpointing=False,
            use_cpu=True,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
        )
        trl.SFTTrainer(
            transformers.AutoModelForCausalLM.from_pretrained(base.folder, dtype=torch.float32),
            options,
            train_dataset=datasets.Dataset.from_list(rows),
            peft_config=peft.LoraConfig(r=RANK, lora_alpha=RANK * SCALE, target_modules="all-linear"),
            callbacks=[Clock()],
        ).train()
    return ends


def _measured(trainer: Any) -> tuple[float, int]:
    ends = trainer()
    return way.BATCH * (len(ends) - _UNTIMED) / (ends[-1] - ends[_UNTIMED - 1]), peak_memory() or 0


def speed(arguments: argparse.Namespace, task: Task) -> None:
    settings = load_settings()
    _, base = source_weights(arguments.base, settings, no_progress, None)
    assert isinstance(base, Checkpoint)
    task, file = read_job(arguments.cases, task, settings)
    vocabulary = GgufVocabulary(Model(cached_gguf(base.path, settings.cache, name=base.name), vocabulary_only=True))
    examples = list(map(Speller(vocabulary, task).example, file.cases[: way.BATCH * (arguments.steps + _UNTIMED)]))
    trainers = {
        "workbench": partial(ours, base, examples),
        "workbench in fp32": partial(ours, base, examples, "float32"),
        "TRL": partial(with_trl, base, examples),
    }

    def run(name: str) -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rate, peak = pool.submit(_measured, trainers[name]).result()
        print(f"  {name}: {rate:.2f} cases/s, peak {peak / 1e6:,.0f} MB", flush=True)
        return rate

    rates = in_turn({name: partial(run, name) for name in trainers}, arguments.rounds)
    for name in list(trainers)[:-1]:
        ratios = sorted(own / peer for own, peer in zip(rates[name], rates["TRL"], strict=True))
        print(f"{name}: {ratios[len(ratios) // 2]:.2f}x TRL's cases a second ({ratios[0]:.2f} to {ratios[-1]:.2f})")


def quality(arguments: argparse.Namespace, task: Task) -> None:
    folder, started, stages = arguments.keep or Path(tempfile.mkdtemp()), time.monotonic(), set()
    quantize = way.quantize_within

    def keeping_the_source(source: Path, *rest: Any) -> None:
        shutil.copyfile(source, folder / "merged")
        quantize(source, *rest)

    def show(progress: Progress) -> None:
        if progress.stage.template not in stages:
            stages.add(progress.stage.template)
            print(f"  {time.monotonic() - started:4.0f} s  {progress.stage}", flush=True)

    options = {name: getattr(arguments, name) for name in ("base", "test", "size", "minutes", "seed")}
    with patch.object(way, "quantize_within", keeping_the_source):
        training = train(
            arguments.cases, folder / "shipped.gguf", system=task.system, schema=task.schema, progress=show, **options
        )
    plain = training.to_dict()
    (folder / "training.json").write_text(json.dumps(plain))
    print({name: plain[name] for name in ("before", "after", "size_bytes", "seconds", "steps", "best_step")})
    print(f"Peak memory of the training's process: {(peak_memory() or 0) / 1e6:,.0f} MB", flush=True)
    own = read_own_task(Model(training.path, vocabulary_only=True).metadata(KEY), "shipped")
    assert own
    own.write_into(folder / "merged", folder / "unquantized.gguf")
    [unquantized] = evaluate([folder / "unquantized.gguf"], arguments.test).models
    print(f"Unquantized: {unquantized.passed} of {unquantized.total}. Shipped: {training.after.passed}.")
    if not arguments.keep:
        shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "quality"))
    parser.add_argument("cases", type=Path)
    parser.add_argument("--base", default=CHAT_BASE)
    parser.add_argument("--system-file", type=Path)
    parser.add_argument("--schema", type=Path)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--size", default="95MB")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the files")
    arguments = parser.parse_args()
    if arguments.what == "quality" and not arguments.test:
        parser.error("quality needs --test")
    task = Task(
        system=arguments.system_file.read_text().strip() if arguments.system_file else "",
        schema=json.loads(arguments.schema.read_text()) if arguments.schema else None,
    )
    (speed if arguments.what == "speed" else quality)(arguments, task)


if __name__ == "__main__":
    main()
