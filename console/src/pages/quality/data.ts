import { nameParts, useRows } from "../../api";
import type { Target } from "../../ui";
import type { DayScores } from "./scores";

export interface Check {
  /** The namespace and the name as they are, with dots between. It is what the tables of quality go by. */
  table_name: string;
  namespace: string;
  name: string;
  check_name: string;
  /** Null for one whom a policy restricts on the table. */
  expectation: string | null;
  dimension: string;
  on_failure: string;
  time_zone: string;
  /** As SQL spells it. */
  quarantine_table: string | null;
  /** These are of its last result. */
  outcome: string | null;
  checked_at: number | null;
  rows_checked: number | null;
  rows_failed: number | null;
  detail: string | null;
}

export const pathOf = (check: Check) => nameParts(check.namespace, check.name);

export const isFailing = ({ outcome }: Check) => outcome !== null && outcome !== "passed";

export const checksTarget = (search: { table?: string; check?: string; state?: string }): Target => ({
  to: "/quality/{-$tab}",
  params: { tab: "checks" },
  search,
});

export const quarantineTarget = (table: string): Target => ({
  to: "/quality/{-$tab}",
  params: { tab: "quarantine" },
  search: { table },
});

const CHECKS = `SELECT c.*, t.namespace, t.name, r.outcome, r.checked_at, r.rows_checked, r.rows_failed, r.detail
FROM system.checks c
JOIN system.tables t ON c.table_name = concat(t.namespace, '.', t.name)
LEFT JOIN (SELECT *, row_number() OVER (PARTITION BY table_name, check_name ORDER BY checked_at DESC) AS age
  FROM system.check_results) r ON r.table_name = c.table_name AND r.check_name = c.check_name AND r.age = 1
ORDER BY c.table_name, c.check_name`;

export function useChecks() {
  return useRows<Check>(CHECKS, [], { refetchInterval: 60_000 });
}

/** Of one table, or with "" of all. */
export function useScores(days: number, table = "") {
  return useRows<DayScores>(
    "SELECT * FROM system.quality_report WHERE day > current_date() - CAST($1 AS INT) AND $2 IN ('', table_name) ORDER BY day",
    [days, table],
    { keepPrevious: true },
  );
}
