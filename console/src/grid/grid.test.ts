import { expect, test } from "vitest";
import { distinctNames, gridOfRows, sortedRows } from "./data";
import { exportRows, field, tabSeparated } from "./export";
import { indentJson } from "./indent";

test("no field starts a formula, and negative numbers stay numbers", () => {
  for (const text of [
    "=1+1",
    "+1",
    "-1+1",
    "@SUM(A1)",
    " =1",
    "\t1",
    "\r=1",
    "\u200b=1",
    "＝1",
    "-Infinity",
    "-",
    "-1\n",
  ]) {
    expect(field(text).replace(/^"/, ""), text).toMatch(/^'/);
  }
  for (const text of ["-1", "-12.50", "-1e-7", "-1.5e+21", "1-1", "a=b"]) expect(field(text)).toBe(text);
  expect(tabSeparated([["=a", "-1", null, 'a\t"b"']])).toBe(`'=a\t-1\t\t"a\t""b"""`);
});

test("CSV guards its header too, and tells NULL from empty text", async () => {
  const parts = [[[null, ""]], [], [['a,"b"', -1]]].map((rows) => gridOfRows(["=x", "y"], rows));
  expect(await (await exportRows(parts, "csv")).text()).toBe(`'=x,y\r\n,""\r\n"a,""b""",-1\r\n`);
});

test("CSV starts with a byte-order mark only if Excel needs one", async () => {
  const first = async (text: string) =>
    new Uint8Array(await (await exportRows([gridOfRows(["a"], [[text]])], "csv")).arrayBuffer())[0];
  expect([await first("plain"), await first("北京")]).toEqual(["a".charCodeAt(0), 0xef]);
});

test("JSON keeps every column and every part", async () => {
  const rows = Array.from({ length: 5000 }, (_, row) => [row, "=x"]);
  const parts = [rows, rows, []].map((part) => gridOfRows(["a", "a"], part));
  const read = JSON.parse(await (await exportRows(parts, "json")).text());
  expect([read.length, read[9999]]).toEqual([10_000, { a: 4999, a_2: "=x" }]);
  expect(JSON.parse(await (await exportRows([gridOfRows(["a"], [])], "json")).text())).toEqual([]);
  expect(distinctNames(["a", "a", "a_2"].map((name) => ({ name })))).toEqual(["a", "a_3", "a_2"]);
});

test("sorting is stable, with NaN as the greatest number and NULL last", () => {
  const data = gridOfRows(["n"], [[10], [null], [NaN], [9], [10]]);
  expect(sortedRows(data, { column: 0, descending: false })).toEqual([3, 0, 4, 2, 1]);
  expect(sortedRows(data, { column: 0, descending: true })).toEqual([2, 0, 4, 3, 1]);
});

test("JSON is laid out with all its digits", () => {
  expect(indentJson('{"a, b":[12345678901234567890.10],"c":{}}')).toBe(
    '{\n  "a, b": [\n    12345678901234567890.10\n  ],\n  "c": {}\n}',
  );
  expect(indentJson("{not json}")).toBeUndefined();
});
