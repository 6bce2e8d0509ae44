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
  /** What to `USE` first, as SQL spells it. */
  namespace?: string;
  /** The line of the editor on which the SQL starts, for errors to count from. */
  line?: number;
  /** Beyond this many rows the statement is cancelled, and the result is `truncated`. */
  maxRows?: number;
  /** Told how many rows have arrived. */
  onProgress?: (rows: number) => void;
  /** Given the rows so far, now and then, while more are on their way. */
  onRows?: (first: Result) => void;
}

/** A tab that holds more than this risks being ended by the browser. */
const MAX_BYTES = 256 << 20;

const ROWS_EVERY_MS = 400;

async function send(sql: string, params: readonly Param[], options: SqlOptions) {
  const { signal, session, readOnly, namespace, line } = options;
  const response = await request("/api/v1/sql", {
    signal,
    headers: { Accept: "application/vnd.apache.arrow.stream", ...(session && { "Vatn-Session": session }) },
    json: {
      sql,
      params: params.length ? params : undefined,
      line,
      namespace,
      read_only: readOnly || undefined,
      inline_errors: true,
    },
  });
  const reader = response.body?.getReader();
  const stream = new IpcStream();
  return {
    stream,
    summary: JSON.parse(response.headers.get("Vatn-Result") ?? "{}") as Summary,
    /** False once the stream has ended well. */
    async advance() {
      const chunk = (await reader?.read().catch(() => Promise.reject(brokenTransfer(signal))))?.value;
      if (chunk) stream.push(chunk);
      else if (!stream.ended) throw stream.failure ?? brokenTransfer(signal);
      return chunk !== undefined;
    },
    cancel: () => void reader?.cancel().catch(() => undefined),
  };
}

/** Runs SQL. It fails with an `ApiError`, also when the statement fails after its first rows. */
export async function runSql(
  sql: string,
  params: readonly Param[] = [],
  options: SqlOptions = {},
): Promise<Result> {
  const { maxRows = Infinity, onProgress, onRows } = options;
  const { stream, summary, advance, cancel } = await send(sql, params, options);
  const full = () => stream.rows > maxRows || (!stream.ended && stream.bytes.length > MAX_BYTES);
  const result = (): Result => ({
    columns: decodeColumns(stream.bytes),
    rowCount: Math.min(stream.rows, maxRows),
    truncated: full(),
    bytes: stream.bytes.length,
    summary,
  });
  let told = -Infinity;
  while (!full() && (await advance())) {
    onProgress?.(Math.min(stream.rows, maxRows));
    if (onRows && stream.rows > 0 && !stream.ended && performance.now() - told > ROWS_EVERY_MS) {
      onRows(result());
      told = performance.now();
    }
  }
  if (full()) cancel();
  return result();
}

/** A result of any size, in parts that are not kept. There is always one, for its columns. */
export async function* streamSql(
  sql: string,
  params: readonly Param[] = [],
  options: SqlOptions = {},
): AsyncGenerator<Pick<Result, "columns" | "rowCount">> {
  const { stream, advance, cancel } = await send(sql, params, options);
  try {
    for (let [given, more] = [0, true]; more; given = stream.rows) {
      more = await advance();
      if (stream.rows > given || !more)
        yield { columns: decodeColumns(stream.drain()), rowCount: stream.rows - given };
    }
  } finally {
    cancel();
  }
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
