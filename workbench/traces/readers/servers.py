"""Telling apart the servers of one log, by what routers and log collectors put before each line."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from workbench.traces.recorder import Recorder
from workbench.traces.sources import Source
from workbench.traces.trace import Lane

# Brackets that the servers themselves begin a line with: a level, the logger, or a rank within one server.
_NOT_A_NAME = r"(?i:info|debug|warn|warning|error|[idwe]|trt-llm|tensorrt-llm|(?:rank|default|\w*[dtpec]p)\d+)\]"
_PREFIX = re.compile(
    r"[ >]*(?:[\w./-]+\.(?:log|out|txt):)?(?:\d+:(?!\d\d:))?"  # indented or quoted; grep's file and line number
    r"(?:\[pod/(?P<pod>[\w.-]+)/[\w.-]+\] "  # kubectl logs --prefix
    r"|(?:\d\d:\d\d:\d\d |\d+\|)?(?P<service>[\w.@-]+) +\| )?"  # Docker Compose and Swarm, Honcho, pm2
    r"(?:(?:\d{4}-\d\d-\d\dT\S+|[A-Z][a-z]{2} +\d\d? [\d:.]{8,}) "  # the collector's own time
    r"(?:std(?:out|err) [FP] |(?P<unit>[\w.-]+ [\w.@-]+\[\d+\]): )?)?"  # containerd; journalctl and syslog
    # The servers write such times too, and then brackets that are no name. So only a port or a process may follow.
    r"(?:\[?(?:\d{4}-\d\d-\d\d |[A-Z][a-z]{2} +\d\d? )?\d\d:\d\d:[\d.,]+\]?:? +(?=\[ *\d{4,5}\]|\())?"
    rf"(?:\[ *(?!{_NOT_A_NAME})(?P<tag>\d{{1,5}}|[A-Za-z][\w./:@-]{{0,80}})\]:? +)?"  # a router's port, or a name
    r"(?:\(.{0,200}?pid=(?P<pid>\d+)(?:, *ip=(?P<ip>[^\s,)]+))?[^()]*\))?"  # Ray, and vLLM's own processes
)


@dataclass
class Log:
    """What the servers of one format in one file share."""

    recorder: Recorder
    source: Source
    facts: dict[str, float] = field(default_factory=dict)
    """What one server's lines say about the others too, such as a setting that only the launcher prints."""


def server_of(line: str) -> tuple[Lane, str]:
    """The line's server, and the part of its host name that is only a label, which a lone server can do without."""
    return _server(*_PREFIX.match(line).groups(""))  # type: ignore[union-attr]  # every part is optional


@lru_cache(maxsize=4096)
def _server(pod: str, service: str, unit: str, tag: str, pid: str, ip: str) -> tuple[Lane, str]:
    label = ":".join(filter(None, (pod, service, unit, tag)))
    return Lane(ip or label, pid), "" if ip else label
