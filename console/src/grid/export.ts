/** Rows as CSV, as JSON, and as the tab-separated text that spreadsheets paste. */
import { distinctNames, type GridData } from "./data";

export type ExportFormat = "csv" | "json";

const NUMBER = /^-\d+(\.\d+)?(e[+-]?\d+)?$/i;
// Spreadsheets skip blanks and control characters before the sign, and some take full-width signs too.
const FORMULA = /^[\t\r\n]|^[\s\p{C}]*[=+\-@＝＋－＠]/u;
const ROWS_AT_A_TIME = 4096;

/** One field. NULL is nothing, and empty text is two quotes. What could be a formula gets an apostrophe first. */
export function field(text: string | null, separator: "," | "\t" = ","): string {
  if (text === null) return "";
  const safe = FORMULA.test(text) && !NUMBER.test(text) ? `'${text}` : text;
  const needsQuotes = separator === "," ? /^$|[",;\t\r\n]/ : /^"|[\t\r\n]/;
  return needsQuotes.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

export function tabSeparated(rows: (string | null)[][]): string {
  return rows.map((cells) => cells.map((cell) => field(cell, "\t")).join("\t")).join("\n");
}

/** A file of all the parts' rows. Its pieces are blobs, which a browser moves to disk when they grow large. */
export async function exportRows(
  parts: AsyncIterable<GridData> | Iterable<GridData>,
  format: ExportFormat,
  onProgress?: (rows: number) => void,
): Promise<Blob> {
  const pieces: Blob[] = [];
  let [written, isAscii] = [0, true];
  const add = (text: string) => {
    isAscii &&= !/\P{ASCII}/u.test(text);
    pieces.push(new Blob([text]));
  };
  for await (const data of parts) {
    const { columns } = data;
    const keys = distinctNames(columns).map((name) => JSON.stringify(name));
    const csv = (row: number) => `${columns.map(({ text }) => field(text(row))).join(",")}\r\n`;
    const json = (row: number) =>
      `${written > 0 ? "," : ""}\n{${columns.map(({ json }, at) => `${keys[at]}:${json(row)}`).join(",")}}`;
    if (format === "csv" && pieces.length === 0)
      add(`${columns.map(({ name }) => field(name)).join(",")}\r\n`);
    for (let row = 0; row < data.rowCount;) {
      let text = "";
      for (const end = Math.min(row + ROWS_AT_A_TIME, data.rowCount); row < end; row++, written++) {
        text += format === "csv" ? csv(row) : json(row);
      }
      add(text);
      onProgress?.(written);
      if (row < data.rowCount) await new Promise((resolve) => setTimeout(resolve));
    }
  }
  if (format === "json") return new Blob(["[", ...pieces, "\n]\n"], { type: "application/json" });
  // Without the mark, Excel takes UTF-8 for the system's own encoding.
  return new Blob([isAscii ? "" : "\ufeff", ...pieces], { type: "text/csv;charset=utf-8" });
}
