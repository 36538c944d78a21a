import sys
from collections.abc import Iterable

from workbench.cli import options
from workbench.cli.output import printable, show_progress
from workbench.deploy.check import Check
from workbench.deploy.doctor import check_machine, try_model


def command(
    model: options.ChatModel = None,
    remote_model: options.RemoteModel = None,
    tokenizer: options.Tokenizer = None,
    npu_provider: options.NpuProvider = None,
    npu_device: options.NpuDevice = None,
    context: options.ContextSize = None,
    threads: options.Threads = None,
    config: options.Config = None,
) -> None:
    """Say what this machine can run, and how to add what is missing. With --model, load it and generate."""
    settings = options.settings_of(locals())
    _show(check_machine(settings))
    if model is not None:
        with show_progress() as progress:
            _show(try_model(settings, progress))


def _show(checks: Iterable[Check]) -> None:
    for check in checks:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)  # the line of progress
        print(f"{check.name:<15} {printable(check.found)}", flush=True)
        if check.fix:
            print(f"{'':<15} fix: {printable(check.fix)}", flush=True)
