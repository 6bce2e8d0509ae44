"""A user under a policy gets neither metadata nor keys from the REST catalog, and is told where to go."""

import pytest
from pyiceberg.exceptions import ForbiddenError, RESTError

from interop.harness.catalog import Account
from interop.test_flight import connect

RESTRICTIONS = {
    "by_row": (
        ["GRANT SELECT ON {t} TO {u}", "CREATE ROW POLICY near ON {t} TO {u} USING (id = 1)"],
        [(1, "13812345678")],
    ),
    "by_mask": (
        [
            "GRANT SELECT ON {t} TO {u}",
            "ALTER TABLE {t} ALTER COLUMN phone SET CLASSIFICATION L3 MASK WITH mask_phone",
        ],
        [(1, "138****5678"), (2, "159****0000")],
    ),
    "by_column": (["GRANT SELECT (id) ON {t} TO {u}"], [(1,), (2,)]),
}


@pytest.mark.parametrize("user", RESTRICTIONS)
def test_pyiceberg_is_told_to_use_sql_or_flight(account, user):
    server, table = account.server, f"db.{user}"
    statements, seen = RESTRICTIONS[user]
    server.sql(f"CREATE TABLE {table} (id INT, phone STRING)")
    server.sql(f"INSERT INTO {table} VALUES (1, '13812345678'), (2, '15900000000')")
    server.sql(f"CREATE USER {user}")
    for statement in statements:
        server.sql(statement.format(t=table, u=user))
    token = server.token_for(user)

    catalog = Account(server, token).pyiceberg()
    assert catalog.list_tables("db") == [("db", user)]
    with pytest.raises(ForbiddenError, match="SQL or Flight"):
        catalog.load_table(table)
    with connect(server, token) as flight, flight.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(['id', 'phone'][: len(seen[0])])} FROM {table} ORDER BY id")
        assert cursor.fetchall() == seen
    assert Account(server, server.token).pyiceberg().load_table(table).scan().to_arrow().num_rows == 2


def test_pyiceberg_cannot_drop_a_column_that_a_policy_uses(account):
    account.server.sql("CREATE TABLE db.held AS SELECT 1 AS id, 2 AS city")
    account.server.sql("CREATE ROW POLICY near ON db.held USING (city = 1)")
    table = Account(account.server, account.server.token).pyiceberg().load_table("db.held")
    with pytest.raises(RESTError, match="the row policy near uses it"):
        table.update_schema().delete_column("city").commit()
    assert table.refresh().schema().column_names == ["id", "city"]
