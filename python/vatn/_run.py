"""What a Python job knows of the run that it is."""

import sys
from dataclasses import dataclass, fields
from datetime import datetime

from vatn._errors import UsageError


@dataclass(frozen=True)
class Run:
    """The window is half-open, and its ends have the offset that the job's zone had then."""

    job: str
    # The same for every attempt, so it makes an idempotency key.
    id: int
    attempt: int
    window_start: datetime
    window_end: datetime
    time_zone: str
    namespace: str


def run_if_any() -> Run | None:
    # The server's launcher leaves it there.
    told = sys.modules.get("_vatn_run")
    return Run(**{field.name: getattr(told, field.name) for field in fields(Run)}) if told else None


def current_run() -> Run:
    """The run of the job that this program is the body of."""
    if run := run_if_any():
        return run
    raise UsageError("this program is not running as a job", hint="use CREATE JOB … LANGUAGE PYTHON")
