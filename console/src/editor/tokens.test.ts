import { expect, test } from "vitest";
import { offsetOf, splitStatements, statementAt } from "./tokens";

const texts = (sql: string) => splitStatements(sql).map(({ text }) => text);

test("a semicolon within text, a name, a comment or a program ends nothing", () => {
  for (const inner of [
    "'a;''b'",
    String.raw`'a\';'`,
    "`a;``b`",
    '"a;b"',
    "/* a /* ; */ ; */ 1",
    "-- ;\n 1",
    "$$ ; $$",
  ]) {
    expect(texts(`SELECT ${inner}; SELECT 2;;`)).toEqual([`SELECT ${inner}`, "SELECT 2"]);
  }
  expect(texts(String.raw`SELECT r'\'; SELECT 2`)).toHaveLength(2);
  expect(texts("SELECT 'open; DROP TABLE t")).toEqual(["SELECT 'open; DROP TABLE t"]);
  expect(texts("-- nothing\n/* at all */")).toEqual([]);
});

test.each([
  ["|a;\nb;", "a"],
  ["a;|\nb;", "a"],
  ["a; -- note|\nb;", "a"],
  ["a\n;|\nb;", "a"],
  ["a;\n|b;", "b"],
  ["a;\n|  b;", "b"],
  ["a; |b", "b"],
  ["a;\n|\nb;", "a"],
  ["a;\n\n-- about |b\nb;", "b"],
  ["a;\nb;\n\n|", "b"],
  ["|\n\na", "a"],
  ["a\n|\n  c; b", "a\n\n  c"],
])("the statement at the cursor in %j is %j", (marked, expected) => {
  expect(statementAt(marked.replace("|", ""), marked.indexOf("|"))?.text).toBe(expected);
});

test("a column counts characters, as the server does", () => {
  expect(offsetOf("a\n'😀' x", 2, 5)).toBe("a\n'😀' ".length);
  expect(offsetOf("a", 2, 1)).toBeUndefined();
});
