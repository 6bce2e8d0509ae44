/** Running a tab's statements. A run lives outside the page, so it goes on while its user looks elsewhere. */
import {
  ApiError,
  CONSOLE_MARK,
  createStore,
  isAbort,
  isKind,
  isSessionGone,
  MOST_SESSIONS,
  openSession,
  refresh,
  request,
  type Result,
  runSql,
  type Session,
} from "../../api";
import { isQuery, type Statement } from "../../editor/tokens";
import { MOST_ROWS } from "../../grid/limits";
import { remember } from "./history";
import { t } from "./messages";
import { bind, type Bound } from "./parameters";
import { held, hold, lose, release } from "./sessions";
import { changeTab, type Tab } from "./tabs";

export type Mode = "run" | "explain" | "analyze";

export interface Step {
  statement: Statement;
  /** As it was sent. */
  bound: Bound;
  namespace: string;
  result?: Result;
  error?: Error;
  /** Set once it has ended. */
  ms?: number;
  /** Its rows were given up to make room for newer ones. */
  isReleased?: boolean;
}

export interface Run {
  mode: Mode;
  /** The editor's text when the run began. */
  source: string;
  steps: Step[];
  /** How many statements it was to run. */
  total: number;
  startedAt: number;
  /** There until it has ended. */
  cancel?: () => void;
}

/** The rows that all tabs together keep. */
const MOST_BYTES = 512 << 20;
const CANCEL_AGAIN_MS = 500;
const EXPLAIN = { explain: "EXPLAIN FORMAT JSON", analyze: "EXPLAIN ANALYZE FORMAT JSON" };
const KEEPS_STATE = /^(SET\s+\S|CREATE\s+(OR\s+REPLACE\s+)?TEMP)/i;

/** By `keyOf`. A tab keeps its last plan beside its last results. */
export const runs = createStore<Record<string, Run | undefined>>({});
export const keyOf = (tab: string, mode: Mode) => (mode === "run" ? tab : `${tab}.plan`);

export const activeRun = (all: Record<string, Run | undefined>, tab: string) =>
  [all[keyOf(tab, "run")], all[keyOf(tab, "explain")]].find((run) => run?.cancel);

const onlyReads = (statement: Statement) =>
  isQuery(statement) || ["SHOW", "DESCRIBE", "DESC", "EXPLAIN"].includes(statement.verb);
const needsSession = ({ verb, text }: Statement) =>
  verb === "BEGIN" || verb === "START" || KEEPS_STATE.test(text);

/** Gives up the oldest rows beyond the bound. */
function withinBound(all: Record<string, Run | undefined>): Record<string, Run | undefined> {
  let room = MOST_BYTES;
  const fit = (step: Step): Step =>
    step.result?.rowCount && (room -= step.result.bytes) < 0
      ? { ...step, result: undefined, isReleased: true }
      : step;
  const newestFirst = Object.entries(all).sort(([, a], [, b]) => (b?.startedAt ?? 0) - (a?.startedAt ?? 0));
  const fitted = newestFirst.map(
    ([key, run]) => [key, run && { ...run, steps: run.steps.toReversed().map(fit).reverse() }] as const,
  );
  return room < 0 ? Object.fromEntries(fitted) : all;
}

/** The statement on its own line and column, so that an error's place is its place in the editor. */
function inPlace(source: string, { from }: Statement, sql: string, mode: Mode): string {
  const lines = source.slice(0, from).split("\n");
  const lead = "\n".repeat(lines.length - 1) + " ".repeat([...(lines.at(-1) ?? "")].length);
  return mode === "run" ? lead + sql : `${EXPLAIN[mode]}\n${lead}${sql}`;
}

/** `EXPLAIN` took a line of its own before the editor's first. */
function withoutLead(error: Error, mode: Mode): Error {
  if (mode === "run" || !(error instanceof ApiError) || !error.line) return error;
  const { kind, message, causes, hint, column } = error;
  const line = error.line - 1;
  const excerpt = error.excerpt?.replace(/\d+/, (old) => String(line).padStart(old.length));
  return new ApiError({ kind, message, causes, hint, column, line, excerpt });
}

/** A change is asked to stop, and then answers whether it was made. Dropping its request would leave that unknown. */
async function stoppable(session: Session, signal: AbortSignal, running: Promise<Result>): Promise<Result> {
  let timer: ReturnType<typeof setInterval> | undefined;
  const stop = () =>
    void request(`/api/v1/sessions/${session.id}/cancel`, { method: "POST" }).catch(() => undefined);
  const onAbort = () => {
    stop();
    // The first may overtake the statement.
    timer = setInterval(stop, CANCEL_AGAIN_MS);
  };
  signal.addEventListener("abort", onAbort);
  try {
    return await running;
  } finally {
    signal.removeEventListener("abort", onAbort);
    clearInterval(timer);
  }
}

/** Runs the statements in order, up to the first that fails. `source` is the text that they are part of. */
export async function startRun(
  tab: Tab,
  statements: Statement[],
  mode: Mode,
  source = tab.sql,
): Promise<void> {
  const before = held.get()[tab.id];
  if (statements.length === 0 || activeRun(runs.get(), tab.id) || (before && !before.session)) return;
  const key = keyOf(tab.id, mode);
  const stopping = new AbortController();
  const { signal } = stopping;
  const startedAt = Date.now();
  const change = (next: (run: Run) => Run) => {
    const run = runs.get()[key];
    if (run?.startedAt === startedAt) runs.set(withinBound({ ...runs.get(), [key]: next(run) }));
  };
  const changeStep = (step: Partial<Step>) =>
    change((run) => ({
      ...run,
      steps: run.steps.map((old, at) => (at === run.steps.length - 1 ? { ...old, ...step } : old)),
    }));
  runs.set({
    ...runs.get(),
    [key]: { mode, source, steps: [], total: statements.length, startedAt, cancel: () => stopping.abort() },
  });

  let { session, inTransaction = false, hasState = false } = before ?? {};
  let { namespace } = tab;
  let hasChanged = false;

  async function execute(statement: Statement, { sql, params }: Bound): Promise<Result> {
    const reads = mode !== "run" || onlyReads(statement);
    if (!reads) session ??= await openSession(lose);
    if (!reads && !session && needsSession(statement)) {
      throw new ApiError({
        kind: "limit",
        message: t.tooManySessions(MOST_SESSIONS),
        hint: t.tooManySessionsHint,
      });
    }
    signal.throwIfAborted();
    hasChanged ||= !reads;
    // A namespace that is gone must not stand in the way of leaving it, or of ending a transaction.
    const isAnywhere = ["COMMIT", "ROLLBACK", "USE"].includes(statement.verb);
    const running = runSql(inPlace(source, statement, sql, mode), params, {
      signal: reads || !session ? signal : undefined,
      session: session?.id,
      namespace: isAnywhere ? undefined : namespace,
      maxRows: MOST_ROWS,
      onRows: (result) => changeStep({ result }),
    });
    return reads || !session ? running : stoppable(session, signal, running);
  }

  for (const statement of statements) {
    const [bound, began] = [bind(statement.text, tab.parameters), performance.now()];
    change((run) => ({ ...run, steps: [...run.steps, { statement, bound, namespace }] }));
    let [result, error]: [Result?, Error?] = [];
    try {
      result = await execute(statement, bound);
      inTransaction = result.summary.in_transaction;
      hasState ||= mode === "run" && KEEPS_STATE.test(statement.text);
      if (statement.verb === "USE") changeTab(tab.id, { namespace: (namespace = result.summary.namespace) });
    } catch (thrown) {
      error = isAbort(thrown)
        ? new ApiError({ kind: "cancelled", message: t.cancelled })
        : withoutLead(thrown as Error, mode);
      if (session && isSessionGone(error)) lose(session);
      else if (session && statement.verb === "COMMIT") {
        const probe = await runSql(`${CONSOLE_MARK}SELECT 1`, [], { session: session.id }).catch(
          () => undefined,
        );
        inTransaction = probe?.summary.in_transaction ?? inTransaction;
      }
    }
    const ms = performance.now() - began;
    changeStep({ result, error, ms });
    if (!error || statement.verb === "COMMIT") {
      // A tab that was closed meanwhile keeps nothing.
      const keeps = (inTransaction || hasState) && runs.get()[key]?.startedAt === startedAt;
      if (!isLost(tab.id)) hold(tab.id, keeps ? { session, inTransaction, hasState } : undefined);
    }
    if (mode === "run") {
      const outcome = !error ? "succeeded" : isKind(error, "cancelled") ? "cancelled" : "failed";
      const rows = result?.summary.has_rows ? result.rowCount : result?.summary.rows_affected;
      remember({ sql: statement.text, namespace, at: Date.now(), ms, outcome, rows });
    }
    if (error || signal.aborted) break;
  }
  if (held.get()[tab.id]?.session !== session) session?.close();
  change((run) => ({ ...run, cancel: undefined }));
  if (hasChanged) void refresh();
}

function isLost(tab: string): boolean {
  const own = held.get()[tab];
  return own !== undefined && !own.session;
}

/** Cancels what the tab runs, rolls back its transaction, and lets go of its rows. */
export function endRuns(tab: string): void {
  activeRun(runs.get(), tab)?.cancel?.();
  runs.set({ ...runs.get(), [keyOf(tab, "run")]: undefined, [keyOf(tab, "explain")]: undefined });
  release(tab);
}
