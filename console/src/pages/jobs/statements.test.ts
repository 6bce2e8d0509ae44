import { expect, test } from "vitest";
import { lineOf } from "./dependencies";
import { alertSql, replacementSql, type RunForm, runSql } from "./statements";

const RANGE: RunForm = {
  which: "range",
  from: "2025-01-06",
  to: "2025-01-31",
  upstream: false,
  downstream: false,
  force: false,
};

test("a range of days includes its last, and is left to the server", () => {
  expect(runSql("a.b", { ...RANGE, downstream: true })).toEqual({
    run: "RUN JOB `a.b` FROM '2025-01-06' TO '2025-02-01' WITH DOWNSTREAM NOWAIT",
    plan: "RUN JOB `a.b` FROM '2025-01-06' TO '2025-02-01' WITH DOWNSTREAM DRY RUN",
  });
  expect(runSql("j", { ...RANGE, from: "2025-01-06T08:00", to: "2025-01-06T10:00" })?.run).toBe(
    "RUN JOB j FROM '2025-01-06 08:00' TO '2025-01-06 10:00' NOWAIT",
  );
  expect(runSql("j", { ...RANGE, to: "" })).toBeNull();
});

test("a rerun names its window by instants, which a repeated hour cannot confuse", () => {
  const window = {
    window_start: Date.parse("2025-10-26T01:00Z"),
    window_end: Date.parse("2025-10-26T02:00Z"),
  };
  expect(runSql("j", { ...RANGE, which: "window" }, window)?.run).toBe(
    "RUN JOB j FROM '2025-10-26T01:00:00Z' TO '2025-10-26T02:00:00Z' NOWAIT",
  );
});

test("stale windows are waited for", () => {
  const stale: RunForm = { ...RANGE, which: "stale", upstream: true, downstream: true, force: true };
  expect(runSql("j", stale)?.run).toBe("RUN JOB j STALE WITH UPSTREAM, DOWNSTREAM FORCE");
  expect(runSql(null, stale)?.run).toBe("RUN STALE JOBS FORCE");
});

test("a job is replaced in its own namespace and zone", () => {
  const job = {
    definition: "create job if not exists j AS SELECT 1",
    namespace: "a.b",
    time_zone: "Europe/Oslo",
  };
  expect(replacementSql(job)).toBe(
    "USE a.b;\nSET TIME ZONE 'Europe/Oslo';\n\nCREATE OR REPLACE JOB j AS SELECT 1",
  );
});

test("an alert takes only the fields of its condition", () => {
  const form = {
    name: "a",
    condition: "late job",
    channels: ["x y"],
    minutes: "30",
    query: "SELECT 1",
    every: "1 hour",
    comment: "it's",
  };
  expect(alertSql(form, "UTC")).toBe("CREATE ALERT a ON LATE JOB BY '30 minutes' TO `x y` COMMENT 'it\\'s'");
  expect(alertSql({ ...form, condition: "query", comment: "" }, "UTC")).toBe(
    "CREATE ALERT a TO `x y` EVERY '1 hour' TIME ZONE 'UTC'\nAS SELECT 1",
  );
});

test("a job's line has its ancestors and descendants, and not their other relatives", () => {
  const after = (job: string, depends_on: string | null) => ({ job, kind: "job" as const, depends_on });
  const links = [
    after("b", "a"),
    after("c", "b"),
    after("d", "c"),
    after("sibling", "a"),
    after("d", "other"),
    after("b", null),
  ];
  expect([...lineOf("b", links)].sort()).toEqual(["a", "b", "c", "d"]);
});
