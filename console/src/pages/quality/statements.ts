/** The SQL of the forms of quality. */
import { joinName, quoteName, quoteText, splitName } from "../../api";
import { parenthesized } from "../access/statements";

export const KINDS = [
  "notNull",
  "unique",
  "condition",
  "values",
  "references",
  "distribution",
  "fresh",
  "volume",
] as const;
export type Kind = (typeof KINDS)[number];

export interface CheckForm {
  table: string;
  name: string;
  kind: Kind;
  /** For the kinds that take several. */
  columns: string[];
  column: string;
  condition: string;
  /** One on each line. */
  values: string;
  /** The value whose share is bounded. */
  value: string;
  otherTable: string;
  otherColumns: string[];
  least: string;
  most: string;
  /** The percentage of rows that must pass, if not all. */
  share: string;
  within: string;
  dimension: string;
  onFailure: "REJECT" | "QUARANTINE" | "WARN";
  runsNow: boolean;
}

export const NEW_CHECK: CheckForm = {
  table: "",
  name: "",
  kind: "notNull",
  columns: [],
  column: "",
  condition: "",
  values: "",
  value: "",
  otherTable: "",
  otherColumns: [],
  least: "50",
  most: "",
  share: "",
  within: "1 day",
  dimension: "",
  onFailure: "WARN",
  runsNow: true,
};

export const takesShare = (kind: Kind) => kind === "notNull" || kind === "condition" || kind === "values";

/** Whether a failure is the fault of single rows, which can then be quarantined. */
export function blamesRows({ kind, share }: CheckForm): boolean {
  return takesShare(kind) ? !share : kind === "unique" || kind === "references";
}

const listed = (columns: readonly string[]) => `(${columns.map(quoteName).join(", ")})`;
const tableName = (table: string) => joinName(splitName(table.trim()));

function bounds({ least, most }: CheckForm): string {
  if (least && most) return `BETWEEN ${Number(least)} AND ${Number(most)} PERCENT`;
  return least ? `AT LEAST ${Number(least)} PERCENT` : most && `AT MOST ${Number(most)} PERCENT`;
}

/** Empty while the form lacks something. */
function expectation(form: CheckForm): string {
  const several = form.columns.length ? listed(form.columns) : "";
  const one = form.column && listed([form.column]);
  const values = form.values
    .split("\n")
    .map((value) => value.trim())
    .filter(Boolean)
    .map(quoteText)
    .join(", ");
  switch (form.kind) {
    case "notNull":
      return several && `NOT NULL ${several}`;
    case "unique":
      return several && `UNIQUE ${several}`;
    case "condition":
      return form.condition.trim() && parenthesized(form.condition);
    case "values":
      return one && values && `VALUES ${one} IN (${values})`;
    case "references": {
      const key = form.otherColumns.length ? ` ${listed(form.otherColumns)}` : "";
      return (
        several &&
        form.otherTable.trim() &&
        `FOREIGN KEY ${several} REFERENCES ${tableName(form.otherTable)}${key}`
      );
    }
    case "distribution":
      return (
        one &&
        bounds(form) &&
        `DISTRIBUTION ${one} (${form.value ? quoteText(form.value) : "NULL"} ${bounds(form)})`
      );
    case "fresh":
      return form.within.trim() && `FRESH ${one && `${one} `}WITHIN ${quoteText(form.within.trim())}`;
    case "volume":
      return bounds(form) && `VOLUME ${one && `${one} `}${bounds(form)}`;
  }
}

/** The name that a check gets if the user gives none. */
export function suggestedName({ kind, columns, column }: CheckForm): string {
  const about =
    kind === "condition" ? [] : ["notNull", "unique", "references"].includes(kind) ? columns : [column];
  return [...about.filter(Boolean), kind === "notNull" ? "not_null" : kind].join("_");
}

/** Null while the form lacks something. */
export function checkSql(form: CheckForm): string | null {
  const expected = expectation(form);
  if (!form.table.trim() || !expected || (form.onFailure === "QUARANTINE" && !blamesRows(form))) return null;
  const named = `${quoteName(form.name.trim() || suggestedName(form))} ON ${tableName(form.table)}`;
  const share = takesShare(form.kind) && form.share ? ` AT LEAST ${Number(form.share)} PERCENT` : "";
  const dimension = form.dimension && ` AS ${form.dimension}`;
  const create = `CREATE CHECK ${named}\nEXPECT ${expected}${share}${dimension}\nON FAILURE ${form.onFailure}`;
  return form.runsNow ? `${create};\nRUN CHECK ${named};` : create;
}

/** Some rows of a quarantine table. */
export interface Quarantined {
  /** Both as SQL spells them. */
  table: string;
  quarantine: string;
  /** Only those that this check diverted. */
  check: string | null;
  /** When the newest of those that the user was shown came. Later ones are left alone. */
  newest: number;
}

export function quarantinedRows({ quarantine, check, newest }: Quarantined, condition = ""): string {
  const conditions = [
    `_quarantined_at < TIMESTAMP ${quoteText(new Date(Math.floor(newest) + 1).toISOString())}`,
    check !== null && `_check = ${quoteText(check)}`,
    condition.trim() && parenthesized(condition),
  ];
  return `FROM ${quarantine}\nWHERE ${conditions.filter(Boolean).join(" AND ")}`;
}

/** Moves rows to their table. Those that still fail are diverted anew, after `newest`, so the DELETE spares them. */
export function releaseSql(
  rows: Quarantined,
  condition: string,
  columns: readonly string[],
  fixes: ReadonlyMap<string, string>,
): string {
  const values = columns.map((column) => {
    const fix = fixes.get(column)?.trim();
    return fix ? `${parenthesized(fix)} AS ${quoteName(column)}` : quoteName(column);
  });
  const from = quarantinedRows(rows, condition);
  return `BEGIN;\nINSERT INTO ${rows.table} ${listed(columns)}\nSELECT ${values.join(", ")} ${from};\nDELETE ${from};\nCOMMIT;`;
}
