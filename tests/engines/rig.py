"""The scheduler on the scripted back end, in this process and one step at a time."""

import json
from collections import defaultdict

import numpy as np

from tests.engines.scripted_engine import ScriptedBackend, next_token
from workbench.core.steplog import Header, StepLog
from workbench.engines.reply import Completion
from workbench.engines.worker.constraint import ConstraintCompiler
from workbench.engines.worker.generation import Generation
from workbench.engines.worker.prompt import build_prompt
from workbench.engines.worker.scheduler import Scheduler
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest


class Rig:
    def __init__(self, draft_tokens=7, kind=ScriptedBackend, memory_bytes=0, **backend):
        self.backend, self.log = kind(**backend), StepLog(Header())
        self.replies, self.errors, self.prompts, self.generations = defaultdict(Completion), {}, [], []
        self.scheduler = Scheduler(
            self.backend, self._emit, self.log, prefill_chunk=8, draft_tokens=draft_tokens, memory_bytes=memory_bytes
        )

    def _emit(self, number, event):
        if isinstance(event, WorkbenchError):
            self.errors[number] = event
        else:
            self.replies[number].add(event)

    def add(self, *texts, system=None, earlier=None, **options):
        turns = tuple(
            text if isinstance(text, Turn) else Turn(("user", "assistant")[index % 2], text)
            for index, text in enumerate(texts)
        )
        request = ChatRequest(messages=(Turn("system", system), *turns) if system else turns, **options)
        prompt = build_prompt(request, self.backend.vocabulary, self.backend.capabilities.context, self.backend.vision)
        constraint = ConstraintCompiler(self.backend.vocabulary).compile(prompt.grammar) if prompt.grammar else None
        number = len(self.prompts)
        self.prompts.append(prompt.ids)
        self.generations.append(Generation(number, request, prompt, self.backend, 0, constraint, earlier))
        if request.sampling.seed is None:
            # So that a test which fails does so every time. A seed in the request would turn drafting off.
            self.generations[-1].sampler._random = np.random.default_rng(number)
        self.scheduler.add(self.generations[-1])
        return self.replies[number]

    def run(self, steps=100_000):
        for _ in range(steps):
            if self.scheduler.busy:
                self.scheduler.step()
            else:
                break
        return [record for record in map(json.loads, self.log.dump().splitlines()) if record.get("kind") == "step"]

    def ask(self, *texts, **options):
        reply = self.add(*texts, **options)
        self.run()
        return reply


def alone(prompt, count):
    """What the model says when it is run token by token, with no scheduler."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(next_token(tokens))
    return bytes(tokens[len(prompt) :]).decode()
