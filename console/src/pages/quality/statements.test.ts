import { expect, test } from "vitest";
import { type DayScores, meanOf, meansBy } from "./scores";
import { type CheckForm, checkSql, NEW_CHECK, releaseSql } from "./statements";

const FORM: CheckForm = {
  ...NEW_CHECK,
  table: "d.t",
  name: "c",
  columns: ["a", "b c"],
  column: "a",
  runsNow: false,
};

test.each<[Partial<CheckForm>, string]>([
  [{ kind: "notNull", share: "99.5" }, "NOT NULL (a, `b c`) AT LEAST 99.5 PERCENT"],
  [{ kind: "unique", share: "99.5" }, "UNIQUE (a, `b c`)"],
  [{ kind: "condition", condition: "a > 0", dimension: "consistency" }, "(a > 0) AS consistency"],
  [{ kind: "values", values: "it's\n\n b " }, "VALUES (a) IN ('it\\'s', 'b')"],
  [
    { kind: "references", otherTable: "d.u", otherColumns: ["y", "x"] },
    "FOREIGN KEY (a, `b c`) REFERENCES d.u (y, x)",
  ],
  [{ kind: "distribution", least: "", most: "1" }, "DISTRIBUTION (a) (NULL AT MOST 1 PERCENT)"],
  [{ kind: "fresh", column: "" }, "FRESH WITHIN '1 day'"],
  [{ kind: "volume", least: "0", most: "200" }, "VOLUME (a) BETWEEN 0 AND 200 PERCENT"],
])("%j is expected as %s", (change, expected) => {
  expect(checkSql({ ...FORM, ...change })).toBe(`CREATE CHECK c ON d.t\nEXPECT ${expected}\nON FAILURE WARN`);
});

test("a check that blames no single row cannot quarantine", () => {
  expect(checkSql({ ...FORM, onFailure: "QUARANTINE" })).not.toBeNull();
  expect(checkSql({ ...FORM, onFailure: "QUARANTINE", share: "99" })).toBeNull();
  expect(checkSql({ ...FORM, onFailure: "QUARANTINE", kind: "fresh" })).toBeNull();
});

test("a release deletes the very rows that it inserts, and none that came after they were shown", () => {
  const rows = {
    table: "t",
    quarantine: "q",
    check: "c'",
    newest: Date.parse("2025-01-06T10:00:00.123Z") + 0.5,
  };
  const from =
    "FROM q\nWHERE _quarantined_at < TIMESTAMP '2025-01-06T10:00:00.124Z' AND _check = 'c\\'' AND (a = 1 OR a = 2)";
  expect(releaseSql(rows, "a = 1 OR a = 2", ["a", "b"], new Map([["b", "-b"]]))).toBe(
    `BEGIN;\nINSERT INTO t (a, b)\nSELECT a, (-b) AS b ${from};\nDELETE ${from};\nCOMMIT;`,
  );
});

test("a mean leaves out the days on which a dimension was not judged", () => {
  const unjudged = {
    completeness: null,
    validity: null,
    uniqueness: null,
    consistency: null,
    timeliness: null,
  };
  const day = (table_name: string, score: number, validity: number | null): DayScores => ({
    ...unjudged,
    table_name,
    day: "2025-01-06",
    score,
    validity,
    runs: 2,
    failures: 1,
  });
  const tables = meansBy([day("a", 100, null), day("a", 80, 80), day("b", 50, null)], "table_name");
  expect(meanOf(tables)).toEqual({ ...unjudged, score: 70, validity: 80, runs: 6, failures: 3 });
});
