import { describe, expect, test } from "vitest";
import { type Entry, entryKey, indexEntries, keysAbove, matchNames, pathKey, treeRows } from "./entries";
import { atomically, labelStatements } from "./labels";
import { type Described, namesIn, readDescription, schemaChanges } from "./table/columns";
import { barsAround, partitionLabel, unitOf } from "./table/files";
import { ancestry, rowsTouched, type Snapshot } from "./table/snapshots";
import { readerOf, readPage } from "./volume/folders";

const table = (...path: string[]): Entry => ({ type: "table", path });
const namespace = (...path: string[]): Entry => ({ type: "namespace", path });

describe("entries", () => {
  test("the very name comes first, and a match in the namespace last", () => {
    const all = [
      table("orders", "x"),
      table("a", "old_orders"),
      table("a", "orders_2"),
      table("a", "Orders"),
    ];
    expect(matchNames([...all, table("a", "b")], " orders ")).toEqual(all.toReversed());
    expect(matchNames(all, "a.old ord")).toEqual([all[1]]);
  });

  test("a tree shows namespaces first, and what is inside the open ones", () => {
    const { inside } = indexEntries([
      namespace("a"),
      table("a", "t"),
      namespace("a", "z"),
      table("a", "z", "u"),
    ]);
    const rows = (...open: string[]) =>
      treeRows(
        inside.get("") ?? [],
        ({ path }) => inside.get(pathKey(path)) ?? [],
        (key) => open.includes(key),
      ).map(({ entry, depth }) => `${depth} ${entry.path.at(-1)}`);
    expect(rows()).toEqual(["0 a"]);
    expect(rows(...keysAbove(["A", "z", "u"]))).toEqual(["0 a", "1 z", "2 u", "1 t"]);
  });

  test("a dot in a name is no level, and a volume is not the table of its name", () => {
    expect(entryKey(table("a.b", "c"))).not.toBe(entryKey(table("a", "b.c")));
    expect(entryKey({ type: "volume", path: ["a", "b"] })).not.toBe(entryKey(table("a", "b")));
  });
});

describe("labels", () => {
  const none = { description: "", tags: [], layer: "" };

  test("only what differs is set", () => {
    const old = {
      description: "x",
      tags: [
        ["a", ""],
        ["b", "1"],
      ] as [string, string][],
      layer: "ODS",
    };
    const of = { keyword: "TABLE" as const, path: ["s", "a`b"] };
    expect(labelStatements(of, old, old)).toEqual([]);
    expect(
      labelStatements(of, old, {
        ...none,
        tags: [
          ["b", "1"],
          [" it's ", "2"],
          ["", ""],
        ],
      }),
    ).toEqual([
      "COMMENT ON TABLE s.`a``b` IS NULL",
      "ALTER TABLE s.`a``b` UNSET TAGS ('a')",
      "ALTER TABLE s.`a``b` SET TAGS ('it\\'s' = '2')",
      "ALTER TABLE s.`a``b` UNSET LAYER",
    ]);
  });

  test("a field inside a column is altered, and several changes land together", () => {
    const of = { keyword: "TABLE" as const, path: ["s", "t"], column: ["a", "b c"] };
    expect(atomically(labelStatements(of, none, { ...none, description: "d", tags: [["pii", ""]] }))).toBe(
      "BEGIN;\nALTER TABLE s.t ALTER COLUMN a.`b c` COMMENT 'd';\nALTER TABLE s.t ALTER COLUMN a.`b c` SET TAGS ('pii');\nCOMMIT",
    );
  });
});

describe("columns", () => {
  const column = (col_name: string, data_type: string, nullable: boolean | null = true): Described => ({
    col_name,
    data_type,
    nullable,
    comment: null,
    partitioning: null,
  });

  test("nested fields have their paths, types and comments, whatever those hold", () => {
    const type =
      "STRUCT<`a, <b>`: INT NOT NULL COMMENT 'it\\'s > 1, (so', c: ARRAY<STRUCT<d: MAP<STRING, STRUCT<e: DECIMAL(10,2)>> COMMENT 'deep'>>, f: DATE>";
    const { fields, facts } = readDescription([column("# s", type), column("# Primary key", "id", null)]);
    expect(
      fields.map(({ path, type, depth, nullable, comment }) => [
        path.join("/"),
        type,
        depth,
        nullable,
        comment,
      ]),
    ).toEqual([
      ["# s", "STRUCT", 0, true, ""],
      ["# s/a, <b>", "INT", 1, false, "it's > 1, (so"],
      ["# s/c", "ARRAY<STRUCT>", 1, true, ""],
      ["# s/c/element/d", "MAP<STRING, STRUCT>", 2, true, "deep"],
      ["# s/c/element/d/value/e", "DECIMAL(10,2)", 3, true, ""],
      ["# s/f", "DATE", 1, true, ""],
    ]);
    expect([...facts]).toEqual([["Primary key", "id"]]);
  });

  test("two schemas differ by their fields", () => {
    const before = [column("a", "INT"), column("b", "DATE"), column("s", "STRUCT<x: INT>")];
    expect(schemaChanges(before, [column("a", "BIGINT"), column("s", "STRUCT<x: INT, y: INT>")])).toEqual([
      { name: "a", before: "INT", after: "BIGINT" },
      { name: "b", before: "DATE" },
      { name: "s.y", after: "INT" },
    ]);
  });

  test("a key's names lose their quotes", () => {
    expect(namesIn("id, `a, b`.c, `x``y`")).toEqual(["id", "a, b.c", "x`y"]);
  });
});

test("an ancestry ends at a snapshot that has expired", () => {
  const snapshot = (id: string, parent: string, summary = {}): Snapshot => ({
    id,
    parent,
    summary,
    committed_at: 0,
    operation: "",
  });
  const all = [
    snapshot("2", "1"),
    snapshot("3", "2"),
    snapshot("4", "2", { "total-records": "9", "added-records": "5" }),
  ];
  expect(ancestry(all, "4").map(({ id }) => id)).toEqual(["4", "2"]);
  expect([rowsTouched(all.slice(2)), rowsTouched(all)]).toEqual([5, Infinity]);
});

test("a partition's counts since 1970 become dates, and other numbers stay", () => {
  expect(
    partitionLabel('{"ts_month":660,"birth_year":1990,"city":null}', "months(ts), birth_year, city"),
  ).toBe("2025-01 / 1990 / NULL");
  expect(partitionLabel('{"ts_hour":-1}', "hours(ts)")).toBe("1969-12-31 23:00");
});

test("a histogram of sizes spans its files, and a chart of them takes their unit", () => {
  expect(barsAround([14, 15])).toEqual([12, 13, 14, 15, 16, 17, 18, 19]);
  expect([barsAround([9, 29]).length, barsAround([]).length]).toEqual([21, 0]);
  expect([0, 1023, 35_000, 2 ** 30].map(unitOf)).toEqual([1, 1, 1024, 2 ** 30]);
});

test("a page of files becomes folders, and the next page starts after the last of those", () => {
  const files = ["in/a.csv", "in/b/1", "in/b/c/2"].map((path) => ({
    path,
    size: 1,
    content_type: "",
    modified_at: "",
  }));
  const { items, after } = readPage("in/", { files, next: "in/b/c/2" });
  expect(items.map(({ path }) => path)).toEqual(["in/a.csv", "in/b/"]);
  expect(after! > "in/b/zzz" && after! < "in/b0").toBe(true);
  expect(readPage("in/", { files, next: null }).after).toBeNull();
  expect([readerOf("A.CSV.gz"), readerOf("a.pdf")]).toEqual(["read_csv", undefined]);
});
