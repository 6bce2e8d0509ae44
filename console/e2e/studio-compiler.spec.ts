/** Runs what the studio's compiler makes. It needs a server, and no browser. */
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { analyse, type Probe } from "../src/pages/studio/compile/analyse";
import { jobSql, previewSql } from "../src/pages/studio/compile/job";
import type { Canvas, Kind } from "../src/pages/studio/model/canvas";
import { sketch } from "../src/pages/studio/model/sketch";
import { ApiError } from "../src/api/error";
import { expect, type Lake, test } from "./harness";

const TABLES = `
  CREATE TABLE people (id INT, \`full 'name'\` STRING, mail STRING, phone STRING, seen TIMESTAMP, pay DECIMAL(10,2));
  INSERT INTO people VALUES
    (1, 'Li $$ Wei', 'liwei@example.com', '13812345678', '2025-01-01 10:00:00', 1.50),
    (1, 'Li', 'x', '12', '2025-01-02 10:00:00', 2.25),
    (2, NULL, NULL, NULL, NULL, -3);
  CREATE TABLE towns AS SELECT * FROM VALUES (1, 'Oslo'), (3, 'Wuhan') AS t (id, mail)`;
const NAME = "full 'name'";
const FIRST_DAY = { start: "2025-01-01T00:00", end: "2025-01-02T00:00" };

async function shapesOf(lake: Lake, { steps }: Canvas) {
  const probe: Probe = (sql) =>
    lake.sql(sql).then(
      (rows) => rows.map((row) => ({ name: String(row.col_name), type: String(row.data_type) })),
      ({ message }: Error) => Promise.reject(ApiError.parse(message.slice(sql.length), 400)),
    );
  const analysis = await analyse(steps, probe);
  for (const { error } of analysis.values()) if (error) throw error;
  return analysis;
}

async function lines(lake: Lake, sql: string): Promise<string[]> {
  return (await lake.sql(sql)).map((row) => Object.values(row).map(String).join("|")).sort();
}

async function save(lake: Lake, canvas: Canvas): Promise<void> {
  await lake.sql(`CREATE OR REPLACE ${jobSql("my job", canvas, await shapesOf(lake, canvas))}`);
}

const pays = ["id", "pay"];
const script = (over: string, code: string) => ({
  over,
  reads: pays,
  outputs: [
    { name: "pay", type: "DECIMAL(10,2)" },
    { name: "a b", type: "INT" },
  ],
  code,
});
const top = {
  sql: "SELECT {{by}}, {{note}} AS {{called}} FROM input WHERE pay > 0-{{least}} -- the end",
  parameters: [
    { name: "by", type: "columns" },
    { name: "note", type: "text" },
    { name: "called", type: "name", initial: "n" },
    { name: "least", type: "number" },
  ],
};

/** A step, the columns of `people` that it gets, and its rows. Its second input is `towns`. */
const CASES: [Kind, object, string[], string[]][] = [
  [
    "filter",
    {
      rules: [
        { column: "pay", test: ">", value: "-3" },
        { column: "id", test: "in", value: "1, 7" },
      ],
    },
    pays,
    ["1|1.5", "1|2.25"],
  ],
  [
    "filter",
    {
      match: "any",
      rules: [
        { column: NAME, test: "contains", value: "$$" },
        { column: NAME, test: "null" },
      ],
    },
    [NAME],
    ["Li $$ Wei", "null"],
  ],
  [
    "filter",
    { rules: [{ column: "seen", test: ">=", value: "2025-01-02" }] },
    ["seen"],
    ["2025-01-02T10:00:00Z"],
  ],
  ["filter", { match: "sql", sql: "seen < :window_end -- that day" }, ["seen"], ["2025-01-01T10:00:00Z"]],
  [
    "columns",
    {
      keep: ["id"],
      computed: [
        { name: "ID", sql: "id + 1" },
        { name: "two", sql: "'a\nb'" },
      ],
    },
    pays,
    ["2|a\nb", "2|a\nb", "3|a\nb"],
  ],
  ["join", { keys: [{ left: "id", right: "id" }] }, ["id", "mail"], ["1|liwei@example.com|Oslo", "1|x|Oslo"]],
  ["join", { type: "left", keys: [{ left: "id", right: "id" }] }, ["id"], ["1|Oslo", "1|Oslo", "2|null"]],
  ["join", { type: "right", keys: [{ left: "id", right: "id" }] }, ["id"], ["1|Oslo", "1|Oslo", "3|Wuhan"]],
  [
    "join",
    { type: "full", keys: [{ left: "id", right: "id" }] },
    ["id"],
    ["1|Oslo", "1|Oslo", "2|null", "3|Wuhan"],
  ],
  ["join", { type: "semi", keys: [{ left: "id", right: "id" }] }, ["id"], ["1", "1"]],
  ["join", { type: "anti", keys: [{ left: "id", right: "id" }] }, ["id"], ["2"]],
  [
    "aggregate",
    {
      groups: [{ column: "seen", grain: "month" }],
      measures: [
        {},
        ...["sum", "max", "count"].map((measure) => ({ measure, column: "pay" })),
        { measure: "distinct", column: "id" },
      ],
    },
    [],
    ["2025-01-01|2|3.75|2.25|2|1", "null|1|-3|-3|1|1"],
  ],
  ["deduplicate", {}, ["id"], ["1", "2"]],
  ["deduplicate", { keys: ["id"], by: "pay", keep: "greatest" }, pays, ["1|2.25", "2|-3"]],
  [
    "mask",
    {
      rules: [
        { column: NAME, mask: "partial", first: 1, last: 1 },
        { column: "mail", mask: "email" },
        { column: "phone", mask: "phone" },
        { column: "seen", mask: "month" },
        { column: "pay" },
      ],
    },
    [],
    [
      "1|**|***|**|2025-01-01T00:00:00Z|null",
      "1|L*******i|l***@example.com|138****5678|2025-01-01T00:00:00Z|null",
      "2|null|null|null|null|null",
    ],
  ],
  [
    "mask",
    { rules: [{ column: "id", mask: "hash" }] },
    ["id"],
    [1, 1, 2].map((id) => createHash("sha256").update(String(id)).digest("hex")),
  ],
  [
    "sql",
    { sql: "WITH ids AS (SELECT id FROM input UNION SELECT id FROM input2) SELECT sum(id) FROM ids;" },
    [],
    ["6"],
  ],
  [
    "template",
    {
      template: top,
      values: [
        { name: "by", texts: pays },
        { name: "note", texts: ["'); --\\"] },
        { name: "least", texts: ["-2"] },
      ],
    },
    [],
    ["1|2.25|'); --\\"],
  ],
  [
    "python",
    script("row", "return {'pay': row['pay'] * 2, 'a b': len('\\n$$')}"),
    pays,
    ["1|3|3", "1|4.5|3", "2|-6|3"],
  ],
  [
    "python",
    script("rows", "return [{'pay': sum(r['pay'] for r in rows), 'a b': len(rows)}]"),
    [],
    ["0.75|3"],
  ],
  [
    "javascript",
    script("row", "const n = Math.floor(Math.random() * 1e6); return { pay: n, 'a b': n }"),
    pays,
    [],
  ],
  [
    "javascript",
    script("rows", "return rows.filter((r) => r.id > 1).map((r) => ({ pay: r.pay }))"),
    [],
    ["-3|null"],
  ],
];

test("each operator gives the right rows, in a preview and as a job", async ({ lake }) => {
  await lake.sql(TABLES);
  const [all, results] = [
    [["towns", "source", { table: "towns" }]] as Parameters<typeof sketch>[0],
    [] as string[][],
  ];
  CASES.forEach(([kind, settings, columns], n) =>
    all.push(
      [`in${n}`, "source", { table: "people", columns }],
      [`op${n}`, kind, settings, `in${n}`, "towns"],
      [`out${n}`, "target", { table: `out${n}` }, `op${n}`],
    ),
  );
  const canvas = sketch(all, { trigger: "schedule", schedule: "@daily", allowOverwrite: true });
  const shapes = await shapesOf(lake, canvas);
  for (const step of canvas.steps.filter(({ kind }) => kind === "target"))
    results.push(await lines(lake, previewSql(canvas, shapes, step, FIRST_DAY, 10)));
  expect(await lake.value("SELECT count(*) FROM system.tables")).toBe(2);
  await lake.sql(`CREATE ${jobSql("all", canvas, shapes)}`);
  await lake.sql("RUN JOB `all` FROM '2025-01-01' TO '2025-01-02'");
  for (const [n, [kind, , , rows]] of CASES.entries()) {
    for (const got of [results[n]!, await lines(lake, `SELECT * FROM out${n}`)]) {
      // Random code must run once for a row, however many columns it fills.
      if (rows.length === 0) expect(got.filter((line) => /^\d\|(\d+)\|\1$/.test(line))).toHaveLength(3);
      else expect.soft(got, `${n}: ${kind}`).toEqual(rows);
    }
  }
});

test("targets create, append, overwrite and upsert", async ({ lake }) => {
  await lake.sql(TABLES);
  const run = (from: number, to: number) =>
    lake.sql(`RUN JOB \`my job\` FROM '2025-01-0${from}' TO '2025-01-0${to}'`);
  const writes = {
    create: {},
    append: {},
    overwrite: {},
    upsert: { keys: ["id"] },
    window: { write: "overwrite", windowColumn: "seen" },
  };
  const targets = Object.entries(writes).map(([write, more]) => [
    write,
    "target",
    { table: `to_${write}`, write, ...more },
    "day",
  ]);
  const canvas = sketch(
    [
      ["day", "source", { table: "people", columns: ["pay", "id", "seen"], windowColumn: "seen" }],
      ...(targets as never[]),
    ],
    {
      trigger: "schedule",
      schedule: "@daily",
      allowOverwrite: true,
    },
  );
  await save(lake, canvas);
  await run(1, 3);
  // Now the tables exist.
  await save(lake, canvas);
  await run(2, 3);
  const held = await Promise.all(
    Object.keys(writes).map((write) => lines(lake, `SELECT pay FROM to_${write}`)),
  );
  expect(held).toEqual([["2.25"], ["1.5", "2.25", "2.25"], ["2.25"], ["2.25"], ["1.5", "2.25"]]);

  await lake.sql(
    "INSERT INTO people (id, seen) VALUES (9, '2025-01-03 01:00:00'), (9, '2025-01-03 02:00:00')",
  );
  await expect(run(3, 4)).rejects.toThrow("have the same key");
  expect(await lines(lake, "SELECT pay FROM to_append")).toHaveLength(3);
  const unfit = sketch([
    ["all", "source", { table: "people" }],
    ["out", "target", { table: "towns", write: "append" }, "all"],
  ]);
  await expect(shapesOf(lake, unfit)).rejects.toThrow("cannot insert into default.towns");
  const astray = sketch([
    ["all", "source", { table: "people" }],
    ["out", "target", { table: "absent.t" }, "all"],
  ]);
  await expect(shapesOf(lake, astray)).rejects.toThrow("absent");
});

test("column lineage passes through code", async ({ lake }) => {
  await lake.sql(TABLES);
  await save(
    lake,
    sketch([
      ["people", "source", { table: "people", columns: ["id", "mail", "phone"] }],
      [
        "host",
        "python",
        {
          reads: ["mail"],
          outputs: [{ name: "host", type: "STRING" }],
          code: "return {'host': row['mail']}",
        },
        "people",
      ],
      [
        "loud",
        "javascript",
        { reads: ["host"], outputs: [{ name: "loud", type: "STRING" }], code: "return { loud: row.host }" },
        "host",
      ],
      ["out", "target", { table: "hosts", write: "append" }, "loud"],
    ]),
  );
  await lake.sql("RUN JOB `my job`");
  expect(
    await lines(lake, "SELECT source_column, target_column, job FROM upstream('default.hosts')"),
  ).toEqual(["id|id", "mail|host", "mail|loud", "mail|mail", "phone|phone"].map((edge) => `${edge}|my job`));
});

test("endless Python ends when its preview is left, and when its job is cancelled", async ({ lake }) => {
  const endless = (file: string) => {
    const code = `import os, shutil, time\nwith open("new", "w") as file: file.write(str(os.getpid()))\nshutil.move("new", ${JSON.stringify(file)})\ntime.sleep(600)`;
    return sketch([
      ["one", "sql", { sql: "SELECT 1 AS id" }],
      ["code", "python", { outputs: [{ name: "n", type: "INT" }], code }, "one"],
      ["out", "target", { table: "never" }, "code"],
    ]);
  };
  const endsAfter = async (file: string, stop: () => unknown) => {
    await expect.poll(() => existsSync(file)).toBe(true);
    await stop();
    await expect(() => expect(() => process.kill(Number(readFileSync(file, "utf8")), 0)).toThrow()).toPass({
      timeout: 45_000,
    });
  };
  const [previewed, ran, leaving] = [`${lake.folder}/previewed`, `${lake.folder}/ran`, new AbortController()];
  const canvas = endless(previewed);
  const sql = previewSql(canvas, await shapesOf(lake, canvas), canvas.steps[1]!, FIRST_DAY, 10);
  const request = {
    method: "POST",
    headers: { Authorization: `Bearer ${lake.token}` },
    body: JSON.stringify({ sql }),
  };
  fetch(`${lake.url}/api/v1/sql`, { ...request, signal: leaving.signal }).catch(() => undefined);
  await endsAfter(previewed, () => leaving.abort());

  await save(lake, endless(ran));
  await lake.sql("RUN JOB `my job` NOWAIT");
  await endsAfter(ran, () => lake.sql("CANCEL JOB `my job`"));
});
