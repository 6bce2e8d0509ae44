/** The text that the compiler makes. e2e/studio-compiler.spec.ts runs it. */
import { describe, expect, test } from "vitest";
import { tokenize } from "../../../editor/tokens";
import { type Canvas, readSettings } from "../model/canvas";
import { sketch } from "../model/sketch";
import { analyse, healthOf } from "./analyse";
import { fragment, indented, withWindow } from "./fragment";
import { jobBody, jobSql, previewSql } from "./job";
import { fillTemplate } from "./template";

const COLUMNS = [
  { name: "id", type: "INT" },
  { name: "the city", type: "STRING" },
  { name: "day", type: "DATE" },
];
const shapesOf = ({ steps }: Canvas) =>
  new Map(steps.map(({ id }) => [id, { columns: COLUMNS, table: COLUMNS }]));
const bodyOf = (canvas: Canvas) => jobBody(canvas, shapesOf(canvas));

const daily = () =>
  sketch(
    [
      ["rides", "source", { table: "shop.rides", windowColumn: "day" }],
      ["local", "filter", { rules: [{ column: "The City", value: "Xi'an" }] }, "rides"],
      ["out", "target", { table: "shop.order", write: "overwrite", windowColumn: "day" }, "local"],
      ["loose", "join", {}],
    ],
    {
      trigger: "schedule",
      schedule: "0 2 * * *",
      timeZone: "Asia/Shanghai",
      after: ["load.rides"],
      retries: "2",
    },
  );

test("a canvas becomes a job, without the steps that lead to no target", () => {
  expect(jobSql("daily rides", daily(), shapesOf(daily()))).toBe(`JOB \`daily rides\`
SCHEDULE '0 2 * * *'
TIME ZONE 'Asia/Shanghai'
AFTER \`load.rides\`
WITH ('retries' = '2')
AS $$
INSERT INTO shop.\`order\` BY NAME
REPLACE WHERE day >= CAST(:window_start AS DATE) AND day < CAST(:window_end AS DATE)
WITH step_rides AS (
  SELECT *
  FROM shop.rides
  WHERE day >= CAST(:window_start AS DATE) AND day < CAST(:window_end AS DATE)
),
step_local AS (
  SELECT *
  FROM step_rides
  WHERE \`the city\` = 'Xi\\'an'
)
SELECT *
FROM step_local;
$$`);
});

test("a target's preview names no target, and has the window as constants", () => {
  const canvas = daily();
  const sql = previewSql(
    canvas,
    shapesOf(canvas),
    canvas.steps[2]!,
    { start: "2025-01-01", end: "2025-01-02" },
    10,
  );
  expect(sql).toMatch(/^SET TIME ZONE 'Asia\/Shanghai';\nWITH [^]*TIMESTAMP '2025-01-02'[^]*LIMIT 10$/);
  expect(sql).not.toMatch(/order|INSERT|:window/);
});

test("a job that uses its window may not overwrite a whole table, unless it is allowed to", () => {
  const canvas = sketch([
    ["a", "source", { table: "t", windowColumn: "day" }],
    ["b", "target", { table: "u", write: "create" }, "a"],
  ]);
  expect(() => bodyOf(canvas)).toThrow("other windows");
  expect(bodyOf({ ...canvas, job: { ...canvas.job, allowOverwrite: true } })).toContain(
    "CREATE OR REPLACE TABLE u",
  );
});

test("a table is written only after every other target has read it", () => {
  const steps: Parameters<typeof sketch>[0] = [
    ["t", "source", { table: "default.T" }],
    ["u", "source", { table: "u" }],
    ["intoT", "target", { table: "t", write: "append" }, "u"],
  ];
  expect(bodyOf(sketch([...steps, ["intoV", "target", { table: "v", write: "append" }, "t"]]))).toMatch(
    /INTO v[^]*INTO t/,
  );
  expect(() => bodyOf(sketch([...steps, ["intoU", "target", { table: "u" }, "t"]]))).toThrow("two jobs");
});

describe("a user's SQL", () => {
  test.each([
    "1); DROP TABLE t; SELECT (1",
    "1) OR (1",
    "(1",
    "'a",
    "1 /* a",
    "a; b",
    "$t$ ) $t$",
    "?",
    "-- only this",
  ])("is refused if it is %s", (sql) => expect(() => fragment(sql)).toThrow());

  test("may end in a semicolon, and hold anything in strings and comments", () => {
    expect(fragment("SELECT ';)', `(` /* ; */ FROM t; -- done")).toBe("SELECT ';)', `(` /* ; */ FROM t");
  });

  test("keeps its strings when it is indented or given a window", () => {
    expect(indented("a\n'b\nc'\nd")).toBe("  a\n  'b\nc'\n  d");
    expect(withWindow("':window_end', a::run_id, :WINDOW_END", { start: "", end: "it's" })).toBe(
      "':window_end', a::run_id, (TIMESTAMP 'it\\'s')",
    );
  });
});

describe("a template", () => {
  const filled = (sql: string, type: string, ...texts: string[]) =>
    fillTemplate(
      readSettings("template", {
        template: { sql, parameters: [{ name: "p", type }] },
        values: [{ name: "p", texts }],
      }),
      COLUMNS,
    );

  test("gets each value as its type", () => {
    const values = [
      ["columns", "ID", "the city"],
      ["number", "-1.5"],
      ["date", "2025-01-31"],
      ["boolean", "true"],
      ["table", "a b.c"],
      ["name", "a`b"],
    ];
    expect(values.map(([type, ...texts]) => filled("1-{{p}}", type!, ...texts))).toEqual([
      "1- id, `the city`",
      "1- (-1.5)",
      "1- DATE '2025-01-31'",
      "1- TRUE",
      "1- `a b`.c",
      "1- `a``b`",
    ]);
  });

  test.each(["column", "number", "date", "boolean"])("refuses SQL for a %s", (type) => {
    expect(() => filled("{{p}}", type, "1 OR 1=1")).toThrow("1 OR 1=1");
  });

  test("leaves placeholders in strings and comments, and refuses an undeclared one", () => {
    expect(filled("'{{p}}' {{ p }} -- {{p}}", "text", "{{p}}")).toBe("'{{p}}' '{{p}}' -- {{p}}");
    expect(() => filled("{{q}}", "text")).toThrow("{{q}}");
  });

  test("takes any text as one token, wherever it stands", () => {
    const pieces = ["'", "\\", "`", '"', "$$", "--", "/*", ")", ";", "\n", "a"];
    for (const text of pieces.flatMap((a) => pieces.map((b) => a + b))) {
      for (const type of ["text", "name"])
        expect(tokenize(filled("r{{p}}'x'", type, text)), text).toHaveLength(3);
    }
  });
});

test("analysis blames the faulty step alone, and sends a user's SQL only as read-only", async () => {
  const { steps } = sketch([
    ["a", "source", { table: "t" }],
    ["own", "sql", { sql: "SELECT secret FROM input" }, "a"],
    ["bad", "filter", { rules: [{ column: "gone" }] }, "own"],
    ["after", "deduplicate", {}, "bad"],
    ["alone", "filter", {}],
    ["x", "filter", {}, "y"],
    ["y", "filter", {}, "x"],
    ["out", "target", { table: "u", write: "append" }, "own"],
  ]);
  const analysis = await analyse(steps, async (sql, readOnly) => {
    expect(readOnly || !sql.includes("secret")).toBe(true);
    return COLUMNS;
  });
  expect(steps.map(({ id }) => healthOf(analysis.get(id)))).toEqual([
    "sound",
    "sound",
    "faulty",
    "waiting",
    "unfinished",
    "faulty",
    "faulty",
    "sound",
  ]);
});
