import { describe, expect, test } from "vitest";
import {
  type Column,
  faultOf,
  loadParameters,
  mapColumns,
  rejectsIn,
  type Settings,
  tableNameFor,
} from "./file/plan";
import { createCatalog, createPipe, forDraft, hidden, optionsOf, readOptions } from "./forms/statement";

describe("a load", () => {
  const inferred = [
    { name: "order id", type: "BIGINT" },
    { name: "at", type: "TIMESTAMP_NTZ" },
    { name: "note", type: "STRING" },
  ];
  const plain: Settings = {
    format: "",
    options: {},
    columns: [],
    namespace: "shop",
    table: "a.b",
    mode: "append",
    key: [],
    partitioning: [],
    addsColumns: false,
    quarantines: false,
  };
  const sent = (some: Partial<Settings>, format = "csv", existing?: Column[]) => {
    const settings = { ...plain, ...some };
    return loadParameters(settings, format, mapColumns(inferred, settings, existing), !existing).map((pair) =>
      pair.join(": "),
    );
  };

  test("with nothing adjusted names only its table", () => {
    expect(sent({})).toEqual(["table: shop.`a.b`"]);
  });

  test("follows a renamed column into the key and the partitioning, and forgets one that is left out", () => {
    const columns: Settings["columns"] = [
      ["order id", { name: "id", type: "STRING" }],
      ["at", { name: "$& time" }],
      ["note", { omitted: true, type: "INT" }],
    ];
    const partitioning = [{ column: "at", transform: "days(…)" }];
    expect(
      sent({ columns, partitioning, key: ["order id", "note"], options: { delimiter: ";", null: "" } }),
    ).toEqual([
      "table: shop.`a.b`",
      "key: id",
      "partition_by: days(`$& time`)",
      "query: SELECT `order id` AS id, `at` AS `$& time`, * EXCEPT (`order id`, `at`, note) FROM source",
      "option: delimiter=;",
      "option: types=`order id` STRING",
    ]);
  });

  test("casts in a format that has its own types", () => {
    expect(sent({ columns: [["order id", { type: "INT" }]] }, "parquet")[1]).toMatch(
      /^query: SELECT CAST\(`order id` AS INT\) AS `order id`, `at`, note, \*/,
    );
  });

  test("lets no such cast round a value", () => {
    expect(sent({ columns: [["at", { type: "DATE" }]] }, "parquet")[1]).toContain(
      "IF(CAST(CAST(`at` AS DATE) AS TIMESTAMP_NTZ) <=> `at`, CAST(`at` AS DATE), raise_error(",
    );
  });

  test("into a table that exists reads a renamed column as that table's type", () => {
    const existing = [{ name: "ID", type: "DECIMAL(10,2)" }];
    const partitioning = [{ column: "at", transform: "" }];
    expect(sent({ partitioning, key: ["at"] }, "csv", existing)).toEqual([
      "table: shop.`a.b`",
      "mode: append",
    ]);
    expect(sent({ columns: [["order id", { name: "id" }]] }, "csv", existing).at(-1)).toBe(
      "option: types=`order id` DECIMAL(10,2)",
    );
  });

  test("needs distinct names", () => {
    const fault = (name: string) => faultOf(mapColumns(inferred, { ...plain, columns: [["at", { name }]] }));
    expect([fault("NOTE"), fault(" "), fault("x")]).toEqual(["twice", "unnamed", null]);
  });

  test("takes its table's name from the file's, and its bad rows from the warning", () => {
    expect(["Taxi Trips (1).csv.gz", "订单.xlsx", ".csv"].map(tableNameFor)).toEqual([
      "taxi_trips_1",
      "订单",
      "upload",
    ]);
    expect(rejectsIn("set 2 bad rows aside in s.`a b_rejects`")).toEqual({
      count: 2,
      table: "s.`a b_rejects`",
    });
  });
});

describe("a form", () => {
  const SECRETS = {
    password: "hunter2",
    "s3.secret-access-key": "hunter2",
    credential: "id:hunter2",
    uri: "postgres://ana:hun@t/er2@db/shop",
    registry: "https://r.example.com/?sig=hunter2&a=1",
    path: "postgres://ana:hunter2",
    more: "tls_key = hunter2\nsettle = 1s\nhunter2\nend==",
  };

  test("shows no secret", () => {
    const options = optionsOf(["password", "s3.secret-access-key", "credential", "uri", "registry"], SECRETS);
    expect(createCatalog("rest", { name: "c" }, options.map(hidden))).not.toMatch(/hun|er2/);
    expect(createCatalog("rest", { name: "c" }, options)).toContain("'password' = 'hunter2'");
  });

  test("keeps no secret in its draft, not even half of one", () => {
    const open = {
      name: "c",
      brokers: "a:9092,b:9092",
      url: "thrift://a:9083,thrift://b",
      "password-env": "PW",
    };
    expect(forDraft({ ...SECRETS, ...open })).toEqual({ ...open, more: "settle = 1s", query: "" });
  });

  test("reads lines of options, and names the first that is none", () => {
    expect(readOptions("'a' = 'b',\n\nfilter.t = x = 'EU'\nwhat")).toEqual({
      options: [
        ["a", "b"],
        ["filter.t", "x = 'EU'"],
      ],
      bad: 4,
    });
  });

  test("spells each kind of pipe", () => {
    const values = {
      name: "my pipe",
      table: "s.t",
      from: "s.u",
      namespace: "ods",
      catalog: "shop",
      query: "SELECT 1",
    };
    const route = (source: string) => createPipe(source, values, []).split("\n").slice(1).join(" ");
    expect(["http", "table", "catalog", "publish"].map(route)).toEqual([
      "INTO s.t FROM HTTP AS SELECT 1",
      "INTO s.t FROM TABLE s.u AS SELECT 1",
      "INTO ods FROM CATALOG shop",
      "INTO KAFKA FROM TABLE s.u",
    ]);
    expect(createPipe("files", { ...values, query: "" }, [["path", "it's"]])).toBe(
      "CREATE PIPE `my pipe`\nINTO s.t\nFROM FILES WITH (\n  'path' = 'it\\'s'\n)",
    );
  });
});
