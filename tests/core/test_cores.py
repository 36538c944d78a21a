"""How many threads a step gets, on a machine whose use is scripted."""

import os
import subprocess
import sys

import pytest

from workbench.core import cores
from workbench.core.cores import CoreShare, Usage


class Machine:
    def __init__(self, monkeypatch, cpus, most):
        self.usage = Usage(0.0, cpus, 0.0, 0.0, 1.0)
        monkeypatch.setattr(cores, "read_usage", lambda: self.usage)
        monkeypatch.setattr(cores, "time", type("Clock", (), {"monotonic": lambda: self.usage.clock}))
        self.share = CoreShare(most)

    def after(self, *, own, others, waited=0.0, seconds=0.1):
        """Each in cores."""
        clock, cpus, *totals = self.usage
        rates = (cpus - own - others, own, waited)
        self.usage = Usage(
            clock + seconds, cpus, *(total + rate * seconds for total, rate in zip(totals, rates, strict=True))
        )
        return self.share.threads()


def test_it_yields_as_many_cores_as_others_take_and_takes_them_back(monkeypatch):
    machine = Machine(monkeypatch, cpus=4, most=4)
    assert machine.after(own=4, others=0) == 4
    assert machine.after(own=2.4, others=1.6, waited=1) == 2
    assert [machine.after(own=2, others=2) for _ in range(20)] == [2] * 20
    assert machine.after(own=2, others=1) == 3
    assert machine.after(own=3, others=0.1) == 4
    assert machine.after(own=0.5, others=3.5, waited=3) == 1


def test_a_client_that_only_takes_turns_with_it_costs_no_thread(monkeypatch):
    assert Machine(monkeypatch, cpus=2, most=2).after(own=1, others=0.5, waited=0.02) == 2


def test_work_that_ran_while_it_was_idle_is_not_held_against_the_next_request(monkeypatch):
    machine = Machine(monkeypatch, cpus=2, most=2)
    assert machine.after(own=1, others=1, waited=1) == 1
    assert machine.after(own=0, others=1, seconds=60) == 2


def test_spare_cpus_are_left_to_others_first(monkeypatch):
    assert Machine(monkeypatch, cpus=8, most=4).after(own=4, others=3, waited=1) == 4


@pytest.mark.slow
def test_the_systems_figures_count_this_process_apart_from_another():
    before = cores.read_usage()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"], check=True)
    after = cores.read_usage()
    others = (after.clock - before.clock) * after.cpus - (after.idle - before.idle) - (after.own - before.own)
    assert (after.cpus, others > 0.2) == (len(os.sched_getaffinity(0)), True)
