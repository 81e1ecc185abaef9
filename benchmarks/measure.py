"""Time and peak memory of one process.

Run as a script, this starts the process from a small parent: Linux counts the memory of the
parent at the time of the fork into a child's peak.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

API_CALL = """
import json, sys, time, geodamage
name, arguments, options = json.loads(sys.argv[1])
function = getattr(geodamage, name.replace(" ", "_").replace("-", "_"))
for _ in range(int(sys.argv[2])):
    began = time.perf_counter()
    function(*arguments, **options)
print(json.dumps({"seconds": time.perf_counter() - began}))
"""
FLAGS = {"models": "--model", "images": "--image"}


class Timing(NamedTuple):
    wall: float
    peak_mb: float
    reported: dict[str, Any]  # the JSON that the process printed

    @property
    def call(self) -> float:
        """Seconds without start-up, where the process tells them."""
        return self.reported.get("seconds", self.wall)


def measure(*command: object, **environment: str) -> Timing:
    parts = [sys.executable, "-S", __file__, *map(str, command)]
    done = subprocess.run(parts, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise SystemExit(f"{' '.join(parts[3:])} failed:\n{done.stderr[-3000:]}")
    *lines, figures = done.stdout.splitlines()
    starts = [index for index, line in enumerate(lines) if line.startswith("{")]
    return Timing(*json.loads(figures), json.loads("".join(lines[starts[-1] :])) if starts else {})


def best_of(count: int, timed: Callable[[], Timing]) -> Timing:
    return min((timed() for _ in range(count)), key=lambda timing: timing.call)


def through_cli(name: str, source: object, output: object, **options: Any) -> Timing:
    words = [*name.split(), source, *([] if output is None else ["-o", output, "--overwrite"])]
    for key, value in options.items():
        flag = FLAGS.get(key, "--" + key.replace("_", "-"))
        values = map("=".join, value.items()) if isinstance(value, dict) else [value]
        for each in values:
            words += [flag.replace("--", "--no-")] if each is False else [flag, each]
    return measure(sys.executable, "-m", "geodamage", *words, "--json")


def through_api(
    name: str, source: object, output: object, calls: int = 1, **options: Any
) -> Timing:
    call = [name, [source], options]
    if output is not None:
        call = [name, [source, output], options | {"overwrite": True}]
    return measure(sys.executable, "-c", API_CALL, json.dumps(call, default=str), calls)


def through_warm_api(name: str, source: object, output: object, **options: Any) -> Timing:
    return through_api(name, source, output, 2, **options)


if __name__ == "__main__":
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
    per_mb = 1e6 if sys.platform == "darwin" else 1e3
    print("\n" + json.dumps([time.perf_counter() - began, usage.ru_maxrss / per_mb]))
    sys.exit(os.waitstatus_to_exitcode(status))
