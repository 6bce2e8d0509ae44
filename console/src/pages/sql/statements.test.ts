import { expect, test } from "vitest";
import { ApiError } from "../../api/error";
import { splitStatements } from "../../editor/tokens";
import { isDestructive } from "./destructive";
import { formatSql } from "./format";
import { bind, type Parameter, paramOf, parametersOf } from "./parameters";
import { placeOf } from "./place";
import { gistOf, type Operator, outline, propertiesOf } from "./plan";
import { hasStars, withoutSecrets } from "./secrets";

test("a parameter's value never enters the text, and the text keeps its columns", () => {
  const value = "'; DROP TABLE t; --";
  expect(bind("SELECT :city, :n WHERE c=:city", [{ name: "city", type: "text", value }])).toEqual({
    sql: "SELECT $1   , $2 WHERE c=$1   ",
    params: [value, null],
  });
});

test("only a colon that stands apart makes a parameter", () => {
  const sql =
    "SELECT a::INT, ':x', `:y`, b[1:n], CAST(c AS STRUCT<d:INT>) /* :z */; CREATE JOB j AS SELECT :window_start";
  expect(parametersOf(sql, [])).toEqual([]);
});

test.each<[Parameter["type"], string, unknown]>([
  ["number", "-7", -7],
  ["number", "9007199254740993", { type: "DECIMAL(16,0)", value: "9007199254740993" }],
  ["number", "0.10", { type: "DECIMAL(3,2)", value: "0.10" }],
  ["number", "1 OR 1", undefined],
  ["number", "-", undefined],
  ["date", "2025-02-30", undefined],
  ["date", "2024-02-29", { type: "DATE", value: "2024-02-29" }],
  ["timestamp", "2025-01-31T10:30", { type: "TIMESTAMP", value: "2025-01-31 10:30:00" }],
  ["timestamp", "2025-01-31T25:00", undefined],
  ["boolean", "false", false],
  ["boolean", "no", undefined],
  ["choice", "other", undefined],
  ["date", "", null],
])("a %s of %j is %j", (type, value, expected) => {
  expect(paramOf({ name: "p", type, value, choices: ["one"] })).toEqual(expected);
});

test("secrets become stars, and ordinary text stays", () => {
  for (const sql of [
    "CREATE USER ana PASSWORD 'hush'",
    "SELECT 1; alter user ana password 'hush",
    "CREATE STORAGE s WITH ('region' = 'eu', 's3.secret-access-key' = 'hush')",
    "CREATE CATALOG pg WITH ('url' = 'postgres://ana:hush@db/shop')",
    "SELECT * FROM read_csv('https://files/a.csv?sig=hush')",
    "SELECT * FROM read_csv('a', token => 'hush')",
  ]) {
    expect(withoutSecrets(sql)).toBe(sql.replace(/'[^']*hush[^']*'?/, "'***'"));
  }
  const plain = "SELECT 'a' FROM t WHERE token = 'the'; CREATE TABLE u (password STRING COMMENT 'hashed')";
  expect(withoutSecrets(plain)).toBe(plain);
  expect(
    ["ALTER USER ana PASSWORD '***'", "ALTER USER ana PASSWORD 'new'", "SELECT '***'"].map(hasStars),
  ).toEqual([true, false, false]);
});

test("a statement that drops, or changes all rows, is asked about", () => {
  const script = `drop table t; TRUNCATE TABLE t; DELETE FROM t -- WHERE a
    ; UPDATE t SET a = (SELECT 1 WHERE true); DELETE FROM t WHERE a; SELECT 'DROP'`;
  expect(splitStatements(script).map(isDestructive)).toEqual([true, true, true, true, false, false]);
});

test.each([
  ["alter table t drop column a", true],
  ["ALTER TABLE `a b` DROP COLUMNS (a, b)", true],
  ["CREATE OR REPLACE TABLE t AS SELECT 1", true],
  ["INSERT /* all */ OVERWRITE t SELECT 1", true],
  ["CALL system.expire_snapshots(table => 't')", true],
  ["CALL `system`.`remove_orphan_files`('t')", true],
  ["VACUUM t", true],
  ["MERGE INTO t USING s ON t.a = s.a WHEN MATCHED THEN DELETE", true],
  ["UPDATE t SET `a WHERE b` = 1", true],
  ["DELETE FROM t WHERE (a)", false],
  ["ALTER TABLE t ALTER COLUMN a DROP NOT NULL", false],
  ["ALTER TABLE t ADD COLUMN `drop` INT", false],
  ["CREATE OR REPLACE VIEW v AS SELECT 1", false],
  ["CALL system.rewrite_data_files('expire_snapshots')", false],
])("whether %s is asked about", (sql, isAsked) => {
  expect(splitStatements(sql).map(isDestructive)).toEqual([isAsked]);
});

test("a fault is marked at its place in the text, and never at its place in a view", () => {
  const source = "SELECT 1;\nSELECT nope.a FROM shop.nope";
  const statement = splitStatements(source)[1];
  const marked = (error: object) => {
    const step = {
      statement,
      bound: bind(statement.text, []),
      error: new ApiError({ kind: "not_found", message: "", ...error }),
    };
    return source.slice(placeOf({ source }, step).offset);
  };
  expect(
    marked({ line: 2, column: 13, excerpt: "  line 2, column 13: SELECT nope.a FROM shop.nope\n ^" }),
  ).toBe("a FROM shop.nope");
  expect(marked({ line: 2, column: 13, excerpt: "  line 2, column 13: FROM t WHERE b\n ^" })).toBe(
    statement.text,
  );
  expect(marked({ message: "there is no table shop.nope" })).toBe("nope");
});

test("formatting changes blanks or nothing", () => {
  expect(formatSql("select a from t where b = :b")).toBe("select\n  a\nfrom\n  t\nwhere\n  b = :b");
  expect(formatSql("select a::int, \"b c\", 'it''s' from t")).toContain("a::int");
  expect(formatSql("select 'open")).toBeUndefined();
});

const operator = (name: string, inputs: number[], detail = "", time_ms = 1): Operator => ({
  name,
  detail,
  inputs,
  time_ms,
  rows: 1,
  metrics: {},
});

test("an operator's detail falls into properties", () => {
  const scan = operator(
    "DataSourceExec",
    [],
    "file_groups={1 group: [[a, day=1/b]]}, projection=[a, b], source=demo.rides, filter=a@0 > 1",
  );
  expect(propertiesOf(scan).slice(1)).toEqual([
    ["projection", "a, b"],
    ["source", "demo.rides"],
    ["filter", "a > 1"],
  ]);
  expect(gistOf(scan)).toBe("demo.rides");
});

test("exchanges are passed over unless they take time, and a shared plan is drawn once", () => {
  const operators = [
    operator("JoinExec", [1, 2], "", 100),
    operator("RepartitionExec", [3]),
    operator("RepartitionExec", [3], "", 50),
    operator("DataSourceExec", []),
  ];
  expect([...outline({ operators, rows: 1, notes: "" }, false)]).toEqual([
    [0, [3, 2]],
    [3, []],
    [2, [3]],
  ]);
});
