"""Runs each contestant in a process of its own.

A child's peak memory starts from its parent's, so this process imports no engine.
"""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from interop.harness import cli

MIB = 2**20

Rows = list[list[Any]]
# For each name, a Parquet file, a folder of them, or an Iceberg table's metadata file.
Tables = Mapping[str, Path]


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Round:
    """For each statement of a process, its time, its rows, and the most resident bytes while it ran."""

    seconds: list[float]
    answers: list[Rows]
    peaks: list[int]

    def __getitem__(self, part: slice) -> "Round":
        return Round(self.seconds[part], self.answers[part], self.peaks[part])


Rounds = dict[str, list[Round]]


@dataclass(frozen=True)
class Options:
    scale: float
    runs: int
    scratch: Path
    left_out: frozenset[str]
    baseline: Path | None

    def interleaved(self, contestants: Mapping[str, Callable[[], Round]]) -> Rounds:
        """Everyone who is not left out runs once in each round, and who goes first rotates."""
        names = [name for name in contestants if name.split()[0] not in self.left_out]
        rounds: Rounds = {name: [] for name in names}
        for number in range(self.runs):
            for place in range(len(names)):
                name = names[(number + place) % len(names)]
                rounds[name].append(contestants[name]())
        return rounds


def medians(rounds: Sequence[Round]) -> list[float]:
    """Each statement's median time."""
    return [median(times) for times in zip(*(one.seconds for one in rounds), strict=True)]


def peak_mib(rounds: Sequence[Round]) -> float:
    return max(max(one.peaks) for one in rounds) / MIB


def _family(process: Path) -> Iterator[Path]:
    yield process
    for child in (process / "task" / process.name / "children").read_text().split():
        yield from _family(process.with_name(child))


def take_peak(pid: int) -> int:
    """The peak of a process and its children since the last call. Zero if it has ended, or off Linux."""
    peak = 0
    with contextlib.suppress(OSError):
        for process in _family(Path("/proc", str(pid))):
            peak += sum(
                int(kib) << 10 for kib in re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())
            )
            (process / "clear_refs").write_text("5")
    return peak


def cpu_seconds(pid: int) -> float:
    """The CPU time that a running process has used, without its children's."""
    try:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    except FileNotFoundError:
        minutes, seconds = subprocess.check_output(["ps", "-o", "time=", "-p", str(pid)]).split(b":")[-2:]
        return int(minutes) * 60 + float(seconds)
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _run(command: Sequence[str], stdin: str = "") -> tuple[str, list[float], list[int]]:
    """Standard output, the times that the process reports, and its peak memory up to each and to its end."""
    seconds, peaks, said = [], [], ""
    with tempfile.TemporaryFile("w+") as source, tempfile.TemporaryFile("w+") as stdout:
        source.write(stdin)
        source.seek(0)
        with subprocess.Popen(
            command, stdin=source, stdout=stdout, stderr=subprocess.PIPE, text=True
        ) as child:
            try:
                for line in child.stderr or ():
                    if found := re.search(r"Time: ([\d.]+) s$", line):
                        seconds.append(float(found[1]))
                        peaks.append(take_peak(child.pid))
                    else:
                        said += line
                _, status, usage = os.wait4(child.pid, 0)
            except KeyboardInterrupt:
                child.kill()
                raise
        if status != 0:
            raise BenchError(f"`{' '.join(command)}` failed:\n{said[-4000:]}")
        stdout.seek(0)
        last = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return stdout.read(), seconds, [peak or last for peak in [*peaks, 0]]


def whole_process(command: Sequence[str]) -> Round:
    """Timed from its start to its end. Its answer is a row for each line that it prints."""
    started = time.perf_counter()
    stdout, _, peaks = _run(command)
    return Round([time.perf_counter() - started], [[[line] for line in stdout.splitlines()]], peaks)


def vatn_sql(lake: cli.Lake, statements: Sequence[str], *flags: str) -> Round:
    stdout, seconds, peaks = _run(
        lake.command("sql", "--timing", "--format", "jsonl", *flags), cli.script(statements)
    )
    # Every second time is that of the script's end-of-statement mark.
    if len(seconds) != 2 * len(statements):
        raise BenchError(f"vatn gave {len(seconds) // 2} times for {len(statements)} statements")
    answers = [[list(row.values()) for row in rows] for rows in cli.results(stdout)]
    return Round(seconds[::2], answers, peaks[:-1:2])


def peer_sql(peer: str, statements: Sequence[str], tables: Tables | None = None) -> Round:
    job = json.dumps({"statements": statements, "tables": tables or {}}, default=str)
    stdout, seconds, peaks = _run([sys.executable, "-m", "bench.peers", peer], job)
    # The first time is that of the peer's start.
    return Round(seconds[1:], json.loads(stdout), peaks[1:-1])


def pyiceberg(*commands: Sequence[object]) -> Round:
    """Each is a method of `pyiceberg_commands.Commands`, and its arguments."""
    return peer_sql("PyIceberg", [shlex.join(map(str, words)) for words in commands])
