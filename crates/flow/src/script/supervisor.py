"""Runs a job's or a function's program in a child, and sees that nothing which it starts outlives it.

vatn sends one line of JSON and keeps standard input open. Its end, by a cancel or a crash, ends the job.
"""

import contextlib
import ctypes
import json
import linecache
import os
import signal
import sys
import threading
import traceback
import types
from datetime import datetime
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 1, 4, 36


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def run(order: dict[str, Any]) -> None:
    os.setpgid(0, 0)
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    name, program = "vatn", order["program"]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if facts := order["run"]:
        for end in ("window_start", "window_end"):
            facts[end] = datetime.fromisoformat(facts[end])
        told = sys.modules["_vatn_run"] = types.ModuleType("_vatn_run")
        vars(told).update(facts)
        vars(main).update(window_start=facts["window_start"], window_end=facts["window_end"])
        name = f"job {facts['job']}"
    linecache.cache[name] = (len(program), None, program.splitlines(keepends=True), name)
    try:
        exec(compile(program, name, "exec"), vars(main))
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)


def kill(child: int) -> None:
    for send in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            send(child, signal.SIGKILL)


def adopted() -> list[int]:
    """This process's children. On Linux, each of the job's orphans is one, even in a session of its own."""
    found = []
    for stat in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if int((stat / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.name))
    return found


def supervise(child: int) -> None:
    def watch() -> None:
        while os.read(0, 1024):
            pass
        kill(child)

    threading.Thread(target=watch, daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    while orphans := adopted():
        for orphan in orphans:
            kill(orphan)
        os.wait()
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def main() -> None:
    # Other jobs of the same system user must not read the token in /proc.
    prctl(PR_SET_DUMPABLE, 0)
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    # Python sets this by itself.
    os.environ.pop("LC_CTYPE", None)
    order = json.loads(sys.stdin.buffer.readline())
    for path in order["closed"]:
        if os.access(path, os.R_OK) or os.access(path, os.W_OK):
            sys.exit(f"python_user can open {path}, so the owner needs RUN PYTHON; or chmod o-rwx it")
    if child := os.fork():
        supervise(child)
    else:
        run(order)


main()
