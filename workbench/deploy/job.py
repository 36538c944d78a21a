"""What a file of cases or a saved run gives to a bundle: a model, a task, and the cases to prove it on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from workbench.cases.reading import read_job
from workbench.cases.task import Task
from workbench.deploy.proof import Proof, Trial
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.quality import shipping
from workbench.runs import RunStore, SavedRun
from workbench.runs.saved import lasting
from workbench.settings import Settings


@dataclass(frozen=True)
class Job:
    models: list[str]
    settings: Settings
    """They carry the task."""
    trial: Trial | None = None
    passed_before: int | None = None
    """How many of the cases passed in the run."""
    warnings: list[Message] = field(default_factory=list)

    def warnings_about(self, proof: Proof | None) -> Iterator[Message]:
        yield from self.warnings
        if proof and proof.passed < (self.passed_before or 0):
            yield Message(
                "The bundle passes {now:,} cases, where the run passed {then:,}. "
                "It asks with the kiosk's settings, and without the run's examples.",
                now=proof.passed,
                then=self.passed_before,
            )
        elif proof and not proof.passed:
            yield Message("The bundle passes none of the cases.")


def job_of(cases: Path | None, run_id: str | None, models: Sequence[str], settings: Settings, scratch: Path) -> Job:
    """Given both, the cases take the place of the run's own. Files that the settings name are written in `scratch`."""
    job = Job(list(models), settings)
    if run_id:
        job = _job_of_run(RunStore.of(settings).open(run_id), models, settings, scratch)
        if not (cases or job.trial):
            job.warnings.append(Message("This run holds no cases to prove the bundle on. Give a file of cases too."))
    if not cases:
        return job
    own = Task.of_settings(job.settings)
    asked = Task(sampling=own.sampling.over(Task().sampling)).with_format(own.format)
    task, file = read_job(cases, asked, job.settings)
    carrying = shipping.with_task(job.settings, task.shared_by(file.cases)[0], scratch)
    return Job(job.models, carrying, Trial(task, file.cases), warnings=job.warnings)


def _job_of_run(run: SavedRun, models: Sequence[str], settings: Settings, scratch: Path) -> Job:
    advised = [choice.ref for choice in shipping.choices_of(run, settings)]
    if not (models := list(models) or advised[:1]):
        raise WorkbenchError("The run {name} has no model that can be bundled. Name one.", name=run.id, flags="--model")
    ref = lasting(models[0])
    if ref in run.models:
        shipping.check_measured([run], ref, settings)
    carrying, trial = shipping.bundle_settings([run], settings, scratch), _trial_in(run)
    warnings = [*shipping.shipping_warnings([run], ref), *shipping.engine_warnings([run], carrying)]
    if not trial:
        return Job(models, carrying, warnings=warnings)
    if carrying.temperature is None:  # as it was scored, also where there was no task to carry
        carrying = msgspec.structs.replace(carrying, temperature=trial.task.sampling.temperature)
    figures = dict(zip(run.models, run.outcome.figures, strict=False))
    return Job(models, carrying, trial, figures.get(ref, {}).get("passed"), warnings)


def _trial_in(run: SavedRun) -> Trial | None:
    try:
        trial = msgspec.convert(run.result, Trial)
    except msgspec.ValidationError:
        return None
    return trial if trial.cases else None
