"""TPC-H on a server's workers."""

from pathlib import Path
from typing import Any

from interop.harness import duck
from interop.harness.cli import text
from interop.harness.served import Served

Rows = list[tuple[Any, ...]]

# A scan of one small file would be one task.
_FILES = 3


def queries() -> dict[int, str]:
    return dict(duck.connect("tpch").execute("SELECT query_nr, query FROM tpch_queries()").fetchall())


def load(server: Served, folder: Path, scale: float = 0.01) -> dict[int, Rows]:
    """Makes the tables, by way of files in `folder`, and returns DuckDB's answer to each query."""
    generator, statements = duck.connect("tpch"), []
    generator.execute(f"CALL dbgen(sf = {scale})")
    for (table,) in generator.execute("SHOW TABLES").fetchall():
        for part in range(_FILES):
            file = text(folder / f"{table}-{part}.parquet")
            generator.execute(f"COPY (FROM {table} WHERE rowid % {_FILES} = {part}) TO {file}")
            into = f"INSERT INTO {table}" if part else f"CREATE TABLE {table} AS"
            statements.append(f"{into} SELECT * FROM read_parquet({file})")
    server.lake.sql(*statements)
    return {number: generator.execute(query).fetchall() for number, query in queries().items()}


def assert_same_on_workers(
    server: Served, broadcast_limit: str = "64KB", numbers: tuple[int, ...] = tuple(range(1, 23))
) -> dict[int, Rows]:
    """Returns each query's answer. Workers must do all its scans, and three of them must take part."""
    spread = f"SET execution = 'cluster'; SET task_size = '1KB'; SET broadcast_limit = '{broadcast_limit}';"
    texts, answers = queries(), {}
    for number in numbers:
        [(plan,)] = server.query(f"{spread} EXPLAIN {texts[number]}")
        assert "on the server" not in plan.lower(), plan
        assert "DataSourceExec" not in plan, plan
        [(before,)] = server.query("SELECT coalesce(max(id), 0) FROM system.tasks")
        answers[number] = server.query(spread + texts[number])
        assert answers[number] == server.query(f"SET execution = 'local'; {texts[number]}"), number
        workers = f"SELECT DISTINCT worker FROM system.tasks WHERE id > {before} AND state = 'succeeded'"
        assert len(server.query(workers)) >= 3, number
    return answers
