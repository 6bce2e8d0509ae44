import { expect, test } from "vitest";
import { parseMetrics } from "./metrics";
import { ruleSql } from "./rules";

test("the server's figures are summed over their labels, and not over longer names", () => {
  const text = `# HELP vatn_connections Open connections.
vatn_build_info{version="0.1.0"} 1
vatn_uptime_seconds 90
vatn_connections{door="http"} 2
vatn_connections{door="postgres"} 1
vatn_connections_total{door="http"} 50
vatn_queries_total{state="succeeded"} 7
vatn_queries_total{state="failed"} 3
`;
  expect(parseMetrics(text)).toMatchObject({
    version: "0.1.0",
    uptimeMs: 90_000,
    connections: 3,
    ended: 10,
    failed: 3,
    takesWorkers: false,
  });
});

test("a rule's days need its hours", () => {
  const form = {
    name: "office",
    kind: "workers",
    amount: "3",
    from: "",
    to: "",
    days: "",
    zone: "Asia/Shanghai",
    after: "10s",
  };
  expect(ruleSql(form)).toBe("CREATE SCALING RULE office KEEP 3 WORKERS");
  expect(ruleSql({ ...form, days: "MON-FRI" })).toBeNull();
  expect(ruleSql({ ...form, days: "MON-FRI", from: "08:00", to: "18:00" })).toBe(
    "CREATE SCALING RULE office KEEP 3 WORKERS FROM '08:00' TO '18:00' ON 'MON-FRI' TIME ZONE 'Asia/Shanghai'",
  );
  expect(ruleSql({ ...form, kind: "cpu", amount: "80" })).toBe(
    "CREATE SCALING RULE office KEEP cpu AT MOST 80 AFTER '10s'",
  );
});
