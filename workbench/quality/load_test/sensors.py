"""Watching a local engine under load: its memory, and the temperature and clock that Linux reports."""

import statistics
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from workbench.core.memory import peak_memory

_INTERVAL_SECONDS = 0.25
_CPU_SENSORS = ("coretemp", "k10temp", "zenpower")
# Cooling devices that work by slowing something down, unlike a fan.
_THROTTLING_DEVICES = ("cpufreq", "devfreq", "processor", "powerclamp", "npu")
_PI_THROTTLED_NOW = 0b1110
_THROTTLED_CLOCK_SHARE = 0.85
_BUSY_CPU_SHARE = 0.8


@dataclass(frozen=True, kw_only=True)
class Readings:
    """None where the system reports nothing."""

    peak_memory_bytes: int | None = None
    peak_celsius: float | None = None
    clock_mhz: float | None = None
    """The median, over time, of the fastest core's."""
    throttled: bool | None = None


class Monitor:
    """Samples in a thread inside each `with` block, and then sets `readings`. Clocks are compared across blocks."""

    def __init__(self, pid: int, sysfs: Path = Path("/sys")) -> None:
        self._pid, self._sysfs = pid, sysfs
        self._best_clock = 0.0
        self.readings = Readings()

    def __enter__(self) -> Self:
        self._memory: list[int] = []
        self._cpu: list[tuple[float, float]] = []
        self._celsius: list[float] = []
        self._clocks: list[float] = []
        self._throttling: list[bool] = []
        self._done = threading.Event()
        self._sample()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._sample()
        clock = statistics.median(self._clocks) if self._clocks else None
        self._best_clock = max([self._best_clock, *self._clocks])
        # A lower clock is a sign only under load: a CPU that waits for an NPU slows down to save power.
        if clock and self._was_busy():
            self._throttling.append(clock < _THROTTLED_CLOCK_SHARE * self._best_clock)
        self.readings = Readings(
            peak_memory_bytes=max(self._memory, default=None),
            peak_celsius=max(self._celsius, default=None),
            clock_mhz=clock,
            throttled=any(self._throttling) if self._throttling else None,
        )

    def _watch(self) -> None:
        while not self._done.wait(_INTERVAL_SECONDS):
            self._sample()

    def _was_busy(self) -> bool:
        if len(self._cpu) < 2:
            return False
        (began, used_before), (ended, used) = self._cpu[0], self._cpu[-1]
        return used - used_before >= _BUSY_CPU_SHARE * (ended - began)

    def _sample(self) -> None:
        if peak := peak_memory(self._pid):
            self._memory.append(peak)
        with suppress(psutil.Error):  # the engine has died, which its requests report
            process = psutil.Process(self._pid)
            self._cpu.append((time.monotonic(), sum(process.cpu_times()[:2])))
        self._celsius += _temperatures(self._sysfs)
        self._throttling += _throttling_signs(self._sysfs)
        if clocks := _numbers(self._sysfs, "devices/system/cpu/cpufreq/policy*/scaling_cur_freq"):
            self._clocks.append(max(clocks) / 1000)


def _temperatures(sysfs: Path) -> list[float]:
    found = _numbers(sysfs, "class/thermal/thermal_zone*/temp")
    for sensor in sysfs.glob("class/hwmon/hwmon*"):
        found += _numbers(sensor, "temp*_input") if _text(sensor / "name") in _CPU_SENSORS else []
    return [value / 1000 for value in found]


def _throttling_signs(sysfs: Path) -> list[bool]:
    """For each means by which the system can say that it is throttling, whether it says so now."""
    signs = []
    for device in sysfs.glob("class/thermal/cooling_device*"):
        if any(word in _text(device / "type").lower() for word in _THROTTLING_DEVICES):
            signs += [state > 0 for state in _numbers(device, "cur_state")]
    for kind in sysfs.glob("class/thermal/thermal_zone*/trip_point_*_type"):
        limits = _numbers(kind.parent, kind.name.replace("_type", "_temp")) if _text(kind) == "passive" else []
        signs += [now >= limit for limit in limits if limit > 0 for now in _numbers(kind.parent, "temp")]
    flags = _numbers(sysfs, "devices/platform/*/*firmware/get_throttled", base=16)
    return signs + [bool(value & _PI_THROTTLED_NOW) for value in flags]


def _numbers(folder: Path, pattern: str, base: int = 10) -> list[int]:
    found = []
    for path in folder.glob(pattern):
        with suppress(ValueError):
            found.append(int(_text(path), base))
    return found


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # a sensor that is switched off refuses to be read
        return ""
