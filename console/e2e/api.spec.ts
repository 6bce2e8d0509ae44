/** The console's reading of values and spelling of names, held against the server's. They need no browser. */
import { IpcStream } from "../src/api/ipc";
import { joinName, quoteName, quoteText, splitName } from "../src/api/names";
import { decodeColumns } from "../src/api/result";
import { expect, type Lake, test } from "./harness";

async function columnsOf(lake: Lake, sql: string) {
  const response = await fetch(`${lake.url}/api/v1/sql`, {
    method: "POST",
    headers: { Authorization: `Bearer ${lake.token}`, Accept: "application/vnd.apache.arrow.stream" },
    body: JSON.stringify({ sql }),
  });
  if (!response.ok) throw new Error(await response.text());
  const stream = new IpcStream();
  stream.push(new Uint8Array(await response.arrayBuffer()));
  expect(stream.ended).toBe(true);
  return decodeColumns(stream.bytes);
}

const VALUES = [
  ["true", "BOOLEAN", "true"],
  ["-128Y", "TINYINT", "-128"],
  ["9223372036854775807L", "BIGINT", "9223372036854775807"],
  ["0.1F", "FLOAT", "0.1"],
  ["double('-inf')", "DOUBLE", "-Infinity"],
  ["-0.050", "DECIMAL(3,3)", "-0.050"],
  ["-12345678901234567890123456789.123456789", "DECIMAL(38,9)", "-12345678901234567890123456789.123456789"],
  ["'订单 <b>'", "STRING", "订单 <b>"],
  ["X'00ff'", "BINARY", "00ff"],
  ["DATE '0001-01-01'", "DATE", "0001-01-01"],
  ["TIME '23:59:59.5'", "TIME", "23:59:59.5"],
  ["TIMESTAMP '1969-12-31 23:59:59.999999'", "TIMESTAMP", "1969-12-31 23:59:59.999999Z"],
  ["TIMESTAMP_NTZ '9999-12-31 23:59:59.000001'", "TIMESTAMP_NTZ", "9999-12-31 23:59:59.000001"],
  [
    "CAST('2025-01-31 10:30:00.123456789' AS TIMESTAMP_NTZ(9))",
    "TIMESTAMP_NTZ",
    "2025-01-31 10:30:00.123456789",
  ],
  ["INTERVAL '1-6' YEAR TO MONTH", "INTERVAL", "1 year 6 months"],
  ["INTERVAL 2 DAYS", "INTERVAL", "2 days"],
  ["INTERVAL '-1 2:03:04.5' DAY TO SECOND", "INTERVAL", "-1 day -02:03:04.5"],
  ["make_interval(0, 1, 0, 3, 4000, 0, 0)", "INTERVAL", "1 month 3 days 4000:00:00"],
  ["array(9007199254740993L, NULL)", "ARRAY<BIGINT>", "[9007199254740993,null]"],
  ["map('__proto__', array(1.50))", "MAP<STRING, ARRAY<DECIMAL(3,2)>>", '{"__proto__":[1.50]}'],
  [
    "named_struct('a\"', DATE '2025-01-31', 'b', double('nan'))",
    'STRUCT<a": DATE, b: DOUBLE>',
    '{"a\\"":"2025-01-31","b":"NaN"}',
  ],
  ["NULL", expect.any(String), null],
] as const;

test("every type is shown exactly, and so is its null", async ({ lake }) => {
  const cells = VALUES.map(([sql], place) => `CASE WHEN id = 1 THEN ${sql} END AS c${place}`);
  const columns = await columnsOf(lake, `SELECT ${cells.join(", ")} FROM range(2) ORDER BY id`);
  expect(columns.map(({ type, text }) => [type, text(1)])).toEqual(VALUES.map(([, ...shown]) => shown));
  expect(columns.map(({ text }) => text(0))).toEqual(VALUES.map(() => null));
  expect(columns[2].value(1)).toBe("9223372036854775807");
});

test("an instant is shown in the session's zone", async ({ lake }) => {
  const instants = "TIMESTAMP '2025-01-01 02:00:00Z' AS winter, TIMESTAMP '2025-07-01 02:00:00Z' AS summer";
  const columns = await columnsOf(lake, `SET TIME ZONE 'America/St_Johns'; SELECT ${instants}`);
  expect(columns.map(({ text }) => text(0))).toEqual([
    "2024-12-31 22:30:00-03:30",
    "2025-06-30 23:30:00-02:30",
  ]);
  expect(columns[0].value(0)).toBe(Date.parse("2025-01-01T02:00:00Z"));
});

test("the server reads quoted names and text as they were", async ({ lake }) => {
  await lake.sql("CREATE ROLE readers");
  for (const name of ["select", "current_date", "a.b", 'it\'s `x` "y" \\', "$1 ? :a -- ;", "订单"]) {
    const [table, column] = [joinName([name, name]), quoteName(name)];
    const rows = await lake.sql(`CREATE DATABASE ${column};
      CREATE TABLE ${table} AS SELECT ${quoteText(name)} AS ${column};
      GRANT SELECT ON ${table} TO readers;
      SELECT ${column} FROM ${table}`);
    expect(rows).toEqual([{ [name]: name }]);
    const spelled = await lake.sql("SELECT object_name FROM system.grants");
    expect(spelled.map((row) => splitName(String(row.object_name)))).toContainEqual([name, name]);
  }
});
