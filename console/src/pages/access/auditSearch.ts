import { type Param, quoteText } from "../../api";

export const RANGES = { "1h": "1 HOUR", "24h": "1 DAY", "7d": "7 DAYS", "30d": "30 DAYS" };
export const AUDIT_PAGE = 100;

/** The search's parameters in the address. Each may hold anything. */
export interface AuditFilters {
  /** One of `RANGES`, "all", or "custom" for `from` and `to`. */
  range: string;
  from: string;
  to: string;
  text: string;
  user: string;
  object: string;
  kind: string;
  door: string;
  outcome: string;
  /** Not empty to include what pages read for themselves. */
  console: string;
  /** The time and the id of the last event of the page before. */
  before: string;
}

export interface AuditEvent {
  id: string;
  started_at: number;
  kind: string;
  user: string | null;
  door: string | null;
  address: string | null;
  operation: string | null;
  objects: string[] | null;
  changed: string[] | null;
  outcome: string | null;
  elapsed_ms: number | null;
  rows: number | null;
  bytes_read: number | null;
  rows_written: number | null;
  sql: string | null;
  error: string | null;
}

/** Anybody can write the console's mark, so it hides no event that read a table's rows, changed anything or failed. */
const OF_CONSOLE = `contains(sql, '/* console */') AND outcome IN ('succeeded', 'cancelled')
    AND (operation IN ('EXPLAIN ACCESS', 'DESCRIBE', 'SHOW GRANTS') OR operation = 'SELECT' AND cardinality(objects) = 0)`;

function search(filters: AuditFilters, bind: (value: string) => string): string {
  const time = (at: string | number) => {
    const date = new Date(at);
    return Number.isNaN(date.getTime()) ? "" : `CAST(${bind(date.toISOString())} AS TIMESTAMP)`;
  };
  const compared = (operator: string, at: string) => at && `started_at ${operator} ${at}`;
  const span = Object.entries(RANGES).find(([range]) => range === filters.range)?.[1];
  const [text, object] = [filters.text.trim().toLowerCase(), filters.object.trim()];
  const [, lastMs, lastId = ""] = /^(\d+)_(.+)$/.exec(filters.before) ?? [];
  const last = time(Number(lastMs));
  const conditions = [
    span && `started_at >= now() - INTERVAL ${span}`,
    filters.range === "custom" && compared(">=", time(filters.from)),
    filters.range === "custom" && compared("<", time(filters.to)),
    last && `started_at <= ${last} AND (started_at < ${last} OR id < ${bind(lastId)})`,
    ...(["user", "kind", "door", "outcome"] as const).map(
      (column) => filters[column].trim() && `\`${column}\` = ${bind(filters[column].trim())}`,
    ),
    object && `array_contains(objects, ${bind(object)})`,
    text && `contains(lower(concat_ws(' ', operation, sql, error, address)), ${bind(text)})`,
    !filters.console && `NOT coalesce(${OF_CONSOLE}, false)`,
  ].filter(Boolean);
  const where = conditions.length ? `\nWHERE ${conditions.join("\n  AND ")}` : "";
  return `SELECT * FROM system.audit${where}\nORDER BY started_at DESC, id DESC`;
}

/** A page of events, and one more if there are older ones. */
export function auditPage(filters: AuditFilters): [sql: string, params: Param[]] {
  const params: Param[] = [];
  return [`${search(filters, (value) => `$${params.push(value)}`)} LIMIT ${AUDIT_PAGE + 1}`, params];
}

/** The whole search, for the editor. */
export function auditText(filters: AuditFilters): string {
  return search({ ...filters, before: "", console: "1" }, quoteText);
}
