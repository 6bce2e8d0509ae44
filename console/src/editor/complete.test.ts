import { expect, test } from "vitest";
import { suggest, type Vocabulary } from "./complete";

const COLUMNS: Record<string, string[]> = {
  "shop.orders": ["id", "order date", "select"],
  "hr.people": ["id", "name"],
};

const vocabulary: Vocabulary = {
  namespace: ["shop"],
  names: async () => [
    ...[["shop"], ["hr"], ["bulk"]].map((path) => ({ path, isNamespace: true })),
    ...Array.from({ length: 10_000 }, (_, number) => ({ path: ["bulk", `t${number}`], isNamespace: false })),
    ...[
      ["shop", "orders"],
      ["shop", "odd `one"],
      ["hr", "people"],
    ].map((path) => ({ path, isNamespace: false })),
  ],
  functions: async () => ["named_struct", "sum"],
  columns: async (path) =>
    (COLUMNS[path.join(".").toLowerCase()] ?? []).map((name) => ({ name, type: "INT" })),
};

async function offered(marked: string, isAsked = false) {
  const found = await suggest(marked.replace("|", ""), marked.indexOf("|"), vocabulary, isAsked);
  return found?.options.map(({ apply }) => apply) ?? [];
}

test("a table is offered bare in the current namespace, and in full elsewhere", async () => {
  expect(await offered("SELECT * FROM o|")).toEqual(["orders", "`odd ``one`"]);
  expect(await offered("SELECT * FROM orders, peo|")).toEqual(["hr.people"]);
  expect(await offered("SELECT * FROM orders JOIN HR.|")).toEqual(["people"]);
  expect(await offered("SELECT * FROM `odd |`")).toEqual(["`odd ``one`"]);
  expect(await offered("USE h|")).toEqual(["hr"]);
});

test("columns are those of the statement's own tables, wherever the cursor is", async () => {
  expect(await offered("SELECT o.| FROM orders o JOIN hr.people AS p")).toEqual([
    "id",
    "`order date`",
    "`select`",
  ]);
  expect(await offered("SELECT people.| FROM hr.people WHERE 1")).toEqual(["id", "name"]);
  expect(await offered("SELECT nam| FROM hr.people")).toEqual([
    "name",
    "namespace",
    "namespaces",
    "named_struct",
  ]);
  expect(await offered("FROM hr.people; SELECT id, NAM| FROM orders")).toEqual([
    "NAMESPACE",
    "NAMESPACES",
    "named_struct",
  ]);
});

test("among 10,000 tables only a few are handed on, and any one can be reached", async () => {
  expect(await offered("FROM bulk.|")).toHaveLength(100);
  expect(await offered("FROM t9999|")).toEqual(["bulk.t9999"]);
});

test("nothing is offered in text, comments, numbers, parameters or a new alias", async () => {
  for (const marked of [
    "SELECT 'su|'",
    "SELECT 1 -- su|",
    "SELECT 1.|",
    "SELECT :su|",
    "SELECT 1 AS su|",
    "FROM orders o|",
    "SELECT |",
  ]) {
    expect(await offered(marked), marked).toEqual([]);
  }
  expect(await offered("SELECT | FROM hr.people", true)).toContain("name");
});
