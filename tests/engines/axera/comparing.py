"""Feeding a back end by hand or by the scheduler, and measuring how far its logits are from transformers'."""

import time
from functools import cache

import numpy as np

from workbench.core.steplog import Header, StepLog
from workbench.engines import axera
from workbench.engines.reply import Completion
from workbench.engines.worker.backend import Feed
from workbench.engines.worker.constraint import ConstraintCompiler
from workbench.engines.worker.generation import Generation
from workbench.engines.worker.prompt import build_prompt
from workbench.engines.worker.scheduler import Scheduler
from workbench.errors import WorkbenchError
from workbench.models.hub import Hub
from workbench.models.locate import locate
from workbench.models.refs import LocalRef
from workbench.prompts.request import ChatRequest, Sampling
from workbench.settings import Settings

RANDOM_BOUND, SMOLLM_BOUND = 0.03, 0.15
CONTEXT = 447
TOKENS = np.random.default_rng(1).integers(0, 512, CONTEXT).tolist()


def oracle(model):
    import torch

    @cache
    def logits(tokens):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        with torch.no_grad():
            rows = model.eval()(torch.tensor([tokens])).logits[0].numpy()
        torch.set_num_threads(threads)
        return rows

    return lambda tokens: logits(tuple(tokens))


def load(folder, **settings):
    return axera.load(axera.prepare(locate(LocalRef(folder), Hub()), Settings(**settings)), Settings(**settings))


def prefill(backend, tokens, position=0):
    """The logits after the last token, and how many tokens went into each step."""
    steps = []
    while position < len(tokens):
        part = tokens[position : position + backend.prefill_room(position)]
        logits = backend.step([Feed(0, position, part, int(position + len(part) == len(tokens)))])
        position += len(part)
        steps.append(len(part))
    return logits[0].copy(), steps


def worst_error(backend, reference, tokens, prompt, forced=4, kept=0):
    """Prefill `prompt` of the tokens, decode the next `forced`, and compare every row of logits."""
    rows = [prefill(backend, tokens[:prompt], backend.keep(0, kept))[0]]
    rows += [backend.step([Feed(0, at, [tokens[at]], 1)])[0].copy() for at in range(prompt, prompt + forced)]
    return distance(rows, reference(tokens)[prompt - 1 : prompt + forced])


def distance(rows, expected):
    centred = expected - expected.mean(1, keepdims=True)
    return (np.linalg.norm(rows - expected, axis=1) / np.linalg.norm(centred, axis=1)).max()


class Conversation:
    """The real scheduler in this process. It keeps the latest reply's `tokens`, and the `logits` that chose them."""

    def __init__(self, backend):
        self.backend, step = backend, backend.step

        def recorded(feeds):
            logits = step(feeds)
            self.logits += list(logits.copy())
            return logits

        backend.step = recorded
        log = StepLog(Header())
        self._scheduler = Scheduler(backend, self._take, log, prefill_chunk=64, draft_tokens=0, memory_bytes=1 << 20)

    def _take(self, number, event):
        if isinstance(event, WorkbenchError):
            raise event
        self._reply.add(event)

    def ask(self, *turns, **options):
        backend, self._reply, self.logits = self.backend, Completion(), []
        request = ChatRequest(messages=turns, **{"max_tokens": 5, "sampling": Sampling(temperature=0), **options})
        self.prompt = prompt = build_prompt(request, backend.vocabulary, backend.capabilities.context, backend.vision)
        constraint = ConstraintCompiler(backend.vocabulary).compile(prompt.grammar) if prompt.grammar else None
        generation = Generation(1, request, prompt, backend, time.time(), constraint)
        self._scheduler.add(generation)
        while self._scheduler.busy:
            self._scheduler.step()
        self.tokens = generation.tokens
        return self._reply
