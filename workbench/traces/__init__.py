"""Prefill and decode batches from any serving profiler or log. docs/traces.md describes these names."""

from workbench.traces.examples import open_example
from workbench.traces.export import requests_csv, steps_csv, steps_frame
from workbench.traces.perfetto import chrome_trace
from workbench.traces.reading import read_trace
from workbench.traces.report import html_report
from workbench.traces.summary import summarize
from workbench.traces.trace import Trace

__all__ = [
    "Trace",
    "chrome_trace",
    "html_report",
    "open_example",
    "read_trace",
    "requests_csv",
    "steps_csv",
    "steps_frame",
    "summarize",
]
