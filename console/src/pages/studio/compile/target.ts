import { quoteName, quoteText } from "../../../api/names";
import type { Column, Settings } from "../model/canvas";
import { indented } from "./fragment";
import { say, Unfinished } from "./problem";
import { chosen, columnIn, inWindow, spelled, tableName } from "./values";

/** Whether each run takes out all of the table's rows. */
export function replacesTable({ write, windowColumn }: Settings<"target">): boolean {
  return write === "create" || (write === "overwrite" && windowColumn === "");
}

function merge(table: string, keys: string[], rows: string, columns: readonly Column[]): string {
  if (keys.length === 0) throw new Unfinished(say.key);
  const [key, all] = [spelled(chosen(columns, keys)), spelled(columns)];
  const others = all.filter((name) => !key.includes(name));
  // MERGE itself would insert both of two new rows with one key.
  const complaint = quoteText(`two rows for ${table} have the same key: deduplicate them first`);
  const isSingle = `assert_true(count(*) OVER (PARTITION BY ${key.join(", ")}) = 1, ${complaint}) IS NULL`;
  return [
    `MERGE INTO ${table} AS t\nUSING (\n${indented(`${rows}\nQUALIFY ${isSingle}`)}\n) AS s`,
    `ON ${key.map((name) => `t.${name} <=> s.${name}`).join(" AND ")}`,
    ...(others.length > 0
      ? [`WHEN MATCHED THEN UPDATE SET ${others.map((name) => `${name} = s.${name}`).join(", ")}`]
      : []),
    `WHEN NOT MATCHED THEN INSERT (${all.join(", ")}) VALUES (${all.map((name) => `s.${name}`).join(", ")})`,
  ].join("\n");
}

/** The statements that write `rows`, a query with these columns. `own` are the table's columns, if it exists. */
export function writeStatements(
  settings: Settings<"target">,
  rows: string,
  columns: readonly Column[],
  own?: readonly Column[],
): string[] {
  const { write, keys, windowColumn } = settings;
  const table = tableName(settings.table);
  if (write === "create") return [`CREATE OR REPLACE TABLE ${table} AS\n${rows}`];
  const declared = columns.map(({ name, type }) => `${quoteName(name)} ${type}`).join(", ");
  const first = own ? [] : [`CREATE TABLE IF NOT EXISTS ${table} (${declared})`];
  if (write === "upsert") return [...first, merge(table, keys, rows, columns)];
  if (write === "append") return [...first, `INSERT INTO ${table} BY NAME\n${rows}`];
  if (windowColumn === "") return [...first, `INSERT OVERWRITE ${table} BY NAME\n${rows}`];
  const condition = inWindow(columnIn(own ?? columns, columnIn(columns, windowColumn).name));
  return [...first, `INSERT INTO ${table} BY NAME\nREPLACE WHERE ${condition}\n${rows}`];
}
