"""Commands run in forks of one process that has already imported the package.

That process is not pytest's, whose threads would make a fork unsafe.
"""

import importlib
import json
import os
import resource
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from functools import cache
from pathlib import Path
from typing import NamedTuple

TIMEOUT = 300
RENAMES = ("os.rename", "ctypes.dlsym")  # the second comes just before two folders are swapped
CHANGES = {*RENAMES, "os.remove", "os.rmdir", "os.mkdir", "sqlite3.connect"}


class Ended(NamedTuple):
    code: int  # negative for a signal
    output: str
    steps: list[str]  # each change to a file that Python itself began
    seconds: float
    cpu_seconds: float
    megabytes: int  # resident at the peak


def run(line, **strain):
    """Run a command in the current folder. It may be strained by:

    kill_step    SIGKILL just before this step
    kill_after   SIGKILL after so many seconds
    file_bytes   the largest file that it can write
    memory       the bytes that it can allocate, beyond what the imports took
    values       module constants to change, as {"module.NAME": value}
    """
    return Ended(*_ask({"line": line, "folder": str(Path.cwd()), **strain}))


def preload(*modules):
    _ask({"modules": modules})


def unload():
    """Start afresh, since forks of a process that holds torch are slow."""
    _server().communicate()
    _server.cache_clear()


def _ask(job):
    server = _server()
    try:
        print(json.dumps(job), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())
    except BaseException:
        _server.cache_clear()  # its next answer would be to this job
        server.kill()
        raise


@cache
def _server():
    """It ends when this process does, which closes its input."""
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_ARENA_MAX"], "1")
    return subprocess.Popen(
        [sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
        cwd=Path(__file__).parents[2], env=os.environ | threads,
    )  # fmt: skip


def _serve():
    import gc

    import geodamage
    import geodamage.cli

    for name in geodamage.__all__:
        getattr(geodamage, name)
    for request in sys.stdin:
        job = json.loads(request)
        for name in job.get("modules", []):
            importlib.import_module(name)
        gc.freeze()  # or each fork's collector would copy the whole heap
        print(json.dumps(_fork(job) if "line" in job else None), flush=True)


def _fork(job):
    # A pipe takes the output, since a cap on file size would cut a file short.
    (reader, writer), began = os.pipe(), time.monotonic()
    if not (child := os.fork()):
        try:
            os.dup2(writer, 1), os.dup2(writer, 2)
            os._exit(_command(job))
        finally:
            os._exit(70)
    os.close(writer)
    deadline, output = began + job.get("kill_after", TIMEOUT), b""
    with os.fdopen(reader, "rb", buffering=0) as pipe:
        while select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]:
            if not (more := pipe.read(1 << 16)):
                break
            output += more
        else:
            os.kill(child, signal.SIGKILL)
    _, status, used = os.wait4(child, 0)
    text, _, steps = output.decode(errors="replace").partition("\0")
    return Ended(
        os.waitstatus_to_exitcode(status), text, steps.splitlines(), time.monotonic() - began,
        used.ru_utime + used.ru_stime, used.ru_maxrss >> 10,
    )  # fmt: skip


def _command(job):
    from geodamage.cli import app

    tempfile.gettempdir()  # finding it writes a file
    os.chdir(job["folder"])
    _restrict(job)
    steps, code = _count_steps(job.get("kill_step")), 0
    try:
        app(shlex.split(job["line"]), prog_name="geodamage")
    except SystemExit as stop:
        code = stop.code
    except BaseException:
        traceback.print_exc()
        code = 70
    sys.stderr.flush()
    print("\0" + "\n".join(steps), flush=True)
    return code


def _restrict(job):
    # One thread, so that memory and the order of steps are alike on any machine.
    os.sched_getaffinity = lambda _: {0}
    for name, value in job.get("values", {}).items():
        module, _, constant = name.rpartition(".")
        setattr(sys.modules[module], constant, value)
    if "file_bytes" in job:
        resource.setrlimit(resource.RLIMIT_FSIZE, (job["file_bytes"],) * 2)
    if "memory" in job:
        held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (held + job["memory"],) * 2)


def _count_steps(fatal):
    steps = []

    def note(event, arguments):
        if event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            if len(steps) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            steps.append(f"{event} {arguments[0]}")

    sys.addaudithook(note)
    return steps


if __name__ == "__main__":
    _serve()
