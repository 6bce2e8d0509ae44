"""How soon a dependant follows its parent, among thousands of jobs, and what an idle scheduler costs."""

import time
from statistics import median

from bench.measure import BenchError, Options, cpu_seconds
from bench.report import at_most, print_row
from interop.harness.cli import Lake
from interop.harness.served import Served, served

JOBS = 5000
LINKS = 10
WAVES = 5
IDLE_SECONDS = 10
PATIENCE_SECONDS = 300
MOST_MS = 200


def _bystanders(count: int) -> list[str]:
    """Monthly jobs in chains of five, which are defined and scheduled, and are not due for days."""
    day = (time.gmtime().tm_mday + 13) % 28 + 1
    return [
        f"CREATE JOB other{number} SCHEDULE '{number % 60} {number % 24} {day} * *' "
        + (f"AFTER other{number - 1} " if number % 5 else "")
        + f"AS INSERT INTO steps SELECT 'other', {number}, :window_start"
        for number in range(count)
    ]


def _chain(name: str, trigger: str) -> list[str]:
    """Each link writes the time at which its first statement began."""
    return [
        f"CREATE JOB {name}{link} {f'AFTER {name}{link - 1}' if link else trigger} "
        f"AS INSERT INTO steps SELECT '{name}{link}', :run_id, current_timestamp()"
        for link in range(LINKS + 1)
    ]


def _wait(server: Served, job: str, runs: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.query(f"SELECT count(*) FROM steps WHERE job = '{job}'")[0][0] < runs:
        if time.monotonic() > deadline:
            raise BenchError(f"{job} has not run {runs} times")
        time.sleep(1)


def _delays_ms(server: Served, name: str, waves: int) -> list[int]:
    """From the start of each parent's commit to the first statement of the run that follows it."""
    rows = server.query(
        "SELECT r.job, unix_millis(r.ended_at), unix_millis(s.began) FROM system.job_runs r "
        f"JOIN steps s ON s.run = r.run_id WHERE r.job LIKE '{name}%' ORDER BY r.ended_at"
    )
    links = [[row[1:] for row in rows if row[0] == f"{name}{link}"][:waves] for link in range(LINKS + 1)]
    delays = [
        began - ended
        for link in range(LINKS)
        for (ended, _), (_, began) in zip(links[link], links[link + 1], strict=True)
    ]
    if len(delays) != LINKS * waves or min(delays) < -waves * LINKS:
        raise BenchError(f"the jobs {name} did not run once each, in order: {delays}")
    return delays


def run(options: Options) -> None:
    count, waves = max(int(JOBS * options.scale), 5), WAVES * options.runs
    lake = Lake(options.scratch / "lake")
    lake.sql("CREATE TABLE steps (job STRING, run BIGINT, began TIMESTAMP)", "CREATE TABLE source (id INT)")
    started = time.perf_counter()
    lake.sql(*_bystanders(count))
    print(f"{count} jobs created in {time.perf_counter() - started:.1f} s")
    with served(lake) as server:
        # By then it has looked at each job's schedule once.
        time.sleep(IDLE_SECONDS / 2)
        before = cpu_seconds(server.process.pid)
        time.sleep(IDLE_SECONDS)
        print(f"idle: {(cpu_seconds(server.process.pid) - before) / IDLE_SECONDS:.1%} of a core")

        server.sql(";".join(_chain("triggered", "ON CHANGE OF source")))
        for wave in range(waves):
            server.sql(f"INSERT INTO source VALUES ({wave})")
            _wait(server, f"triggered{LINKS}", wave + 1)
        server.sql(";".join(["BEGIN", *_chain("windowed", "SCHEDULE '*/3 * * * * *'"), "COMMIT"]))
        _wait(server, f"windowed{LINKS}", waves)
        delays = {name: _delays_ms(server, name, waves) for name in ("windowed", "triggered")}
    print_row("", "median", "longest")
    for name, own in delays.items():
        print_row(name, f"{median(own):.0f} ms", f"{max(own)} ms")
    at_most(MOST_MS, "ms from a parent's end to its dependant's start", max(map(max, delays.values())))
