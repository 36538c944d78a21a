"""Proving a bundle: starting it as the kiosk will, with nothing of this machine's, and putting cases to it."""

import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import msgspec

from workbench.cases.checks import for_quotation, passes
from workbench.cases.task import Case, Task
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.prompts.messages import read_messages
from workbench.settings import read_config

_PATIENCE_SECONDS = 600
_NOT_ON_A_KIOSK = re.compile(r"(WORKBENCH_(?!THREADS)|HF_|XDG_)")


class Trial(msgspec.Struct, frozen=True):
    """The cases to put to a bundle. The task says how they are judged, and which tools a client would send."""

    task: Task
    cases: list[Case]


class Proof(msgspec.Struct, frozen=True):
    trial: Trial
    failed: list[int]
    """The places of the cases that did not pass."""
    wrong: int
    """Of those, how many the model did not decline."""

    @property
    def total(self) -> int:
        return len(self.trial.cases)

    @property
    def passed(self) -> int:
        return self.total - len(self.failed)

    def is_worse_than(self, other: "Proof") -> bool:
        return self.passed < other.passed or self.wrong > other.wrong

    def lost_since(self, other: "Proof") -> list[str]:
        return [self.trial.cases[place].prompt for place in self.failed if place not in other.failed]

    def failed_prompts(self) -> list[str]:
        return [self.trial.cases[place].prompt for place in self.failed]

    def summary(self) -> dict[str, object]:
        return {"passed": self.passed, "total": self.total, "wrong": self.wrong, "failed": self.failed_prompts()}

    def sentence(self) -> Message:
        return Message(
            "{passed:,} of {total:,} cases passed, with {wrong:,} wrong answers",
            passed=self.passed,
            total=self.total,
            wrong=self.wrong,
        )


def prove(config: Path, trial: Trial, progress: OnProgress, place: int = 0) -> Proof:
    """`place` is that of the model among those that the settings list, where the default is 0."""
    failed, wrong = [], 0
    with _started(config, progress) as kiosk:
        model = _answer_of(kiosk.get("/v1/models"))["data"][place]["id"]
        for number, case in enumerate(trial.cases):
            progress(Progress(Message("Running the cases on {name}", name=model), number, len(trial.cases)))
            passed, declined = _judge(kiosk, model, trial.task, case)
            failed += [] if passed else [number]
            wrong += not (passed or declined)
    return Proof(trial, failed, wrong)


def _judge(kiosk: httpx.Client, model: str, task: Task, case: Case) -> tuple[bool, bool]:
    """No system prompt or format is sent, since a visitor sends none: the bundle must supply them."""
    body = {
        "model": model,
        "messages": [turn.to_message() for turn in case.messages if turn.role != "system"],
        "tools": [tool.to_message() for tool in case.tools or task.tools] or None,
        "max_tokens": task.max_tokens,
        "seed": 0,
    }
    response = kiosk.post("/v1/chat/completions", json=body)
    if response.status_code == httpx.codes.UNPROCESSABLE_ENTITY:  # the reply broke its schema
        return False, False
    answer = _answer_of(response)
    [reply], declined = read_messages([answer["choices"][0]["message"]]), bool(answer.get("declined"))
    case = for_quotation(case) if answer.get("sources") else case
    return passes(case, reply.content, reply.tool_calls, ignore_case=task.ignore_case, declined=declined), declined


def _answer_of(response: httpx.Response) -> Any:
    if response.is_error:
        raise _does_not_work(response.json()["error"]["message"])
    return response.json()


@contextmanager
def _started(config: Path, progress: OnProgress) -> Iterator[httpx.Client]:
    """In an empty home and with the hub turned off, so that it can use only what it carries."""
    settings, key = read_config(config), secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as home, (Path(home) / "log").open("wb") as log:
        environment = {name: value for name, value in os.environ.items() if not _NOT_ON_A_KIOSK.match(name)}
        environment |= {"HOME": home, "HF_HUB_OFFLINE": "1", "WORKBENCH_API_KEY": key}
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        command = [sys.executable, "-m", "workbench", f"--config={config.absolute()}", "--host=127.0.0.1", "--port=0"]
        with (
            subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log) as server,
            httpx.Client(
                headers={"Authorization": f"Bearer {key}"}, timeout=_PATIENCE_SECONDS, trust_env=False
            ) as kiosk,
        ):
            try:
                _wait_until_ready(server, Path(log.name), kiosk, progress)
                if settings.get("page", True):
                    kiosk.get("/", follow_redirects=True).raise_for_status()
                yield kiosk
            except httpx.HTTPError as error:
                raise _does_not_work(str(error)) from error
            finally:
                server.terminate()


def _wait_until_ready(server: subprocess.Popen[bytes], log: Path, kiosk: httpx.Client, progress: OnProgress) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        progress(Progress(Message("Starting the bundle as the kiosk will")))
        if address := re.search(r"^Serving (\S+)", log.read_text(errors="replace"), re.MULTILINE):
            kiosk.base_url = httpx.URL(address[1])
            health = kiosk.get("/health")
            if health.is_success:
                return
            if "not ready yet" not in health.json()["reason"]:
                raise _does_not_work(health.json()["reason"])
        time.sleep(0.1)
    said: Sequence[str] = log.read_text(errors="replace").splitlines() or [""]
    raise _does_not_work(said[-1].removeprefix("error: "))


def _does_not_work(reason: str) -> WorkbenchError:
    return WorkbenchError("Started as the kiosk will start it, the bundle does not work. {reason}", reason=reason)
