import { brokenTransfer } from "./connection";
import { IpcStream } from "./ipc";
import { request } from "./request";
import { decodeColumns, type Result, rowsOf, type Summary } from "./result";
import type { Value } from "./values";

/** The value of a `$1`. Text takes the type of its place; `{type, value}` is cast. */
export type Param = null | boolean | number | string | readonly Param[] | { type: string; value: string };

export function timestampParam(ms: number): Param {
  return { type: "TIMESTAMP", value: new Date(ms).toISOString() };
}

export interface SqlOptions {
  signal?: AbortSignal;
  /** The id of a held session. */
  session?: string;
  /** The server refuses a statement that could write. */
  readOnly?: boolean;
  /** The line of the editor on which the SQL starts, for errors to count from. */
  line?: number;
  /** Beyond this many rows the statement is cancelled, and the result is `truncated`. */
  maxRows?: number;
  /** Told how many rows have arrived. */
  onProgress?: (rows: number) => void;
}

/** A tab that holds more than this risks being ended by the browser. */
const MAX_BYTES = 256 << 20;

/** Runs SQL. It fails with an `ApiError`, also when the statement fails after its first rows. */
export async function runSql(
  sql: string,
  params: readonly Param[] = [],
  options: SqlOptions = {},
): Promise<Result> {
  const { signal, session, readOnly, line, maxRows = Infinity, onProgress } = options;
  const response = await request("/api/v1/sql", {
    signal,
    headers: { Accept: "application/vnd.apache.arrow.stream", ...(session && { "Vatn-Session": session }) },
    json: {
      sql,
      params: params.length ? params : undefined,
      line,
      read_only: readOnly || undefined,
      inline_errors: true,
    },
  });
  const reader = response.body?.getReader();
  const stream = new IpcStream();
  const full = () => stream.rows > maxRows || (!stream.ended && stream.bytes.length > MAX_BYTES);
  while (reader && !full()) {
    const { done, value } = await reader.read().catch(() => Promise.reject(brokenTransfer(signal)));
    if (done) break;
    stream.push(value);
    onProgress?.(Math.min(stream.rows, maxRows));
  }
  const truncated = full();
  if (truncated) reader?.cancel().catch(() => undefined);
  else if (!stream.ended) throw stream.failure ?? brokenTransfer(signal);
  return {
    columns: decodeColumns(stream.bytes),
    rowCount: Math.min(stream.rows, maxRows),
    truncated,
    summary: JSON.parse(response.headers.get("Vatn-Result") ?? "{}") as Summary,
  };
}

/** In each statement by which a page reads, so that histories can tell those from a person's own. */
export const CONSOLE_MARK = "/* console */";

/** The mark follows the first word, as the server keeps no comment from before a statement. */
export function marked(sql: string): string {
  return sql.replace(/^\s*([A-Za-z]+)\b/, `$1 ${CONSOLE_MARK}`);
}

export async function fetchRows<Row = Record<string, Value>>(
  sql: string,
  params: readonly Param[] = [],
  options?: SqlOptions,
): Promise<Row[]> {
  return rowsOf<Row>(await runSql(marked(sql), params, options));
}
