/** Asks the server for each step's columns and errors. It reads no rows, writes nothing, and runs no user's code. */
import { ApiError, isKind } from "../../../api/error";
import { joinName, quoteName, splitName } from "../../../api/names";
import type { Column, Step } from "../model/canvas";
import { feedersOf, leadingTo } from "../model/edit";
import { withWindow } from "./fragment";
import type { Shape } from "./job";
import { compileStep, type Relation } from "./operators";
import { Problem, say, Unfinished } from "./problem";
import { writeStatements } from "./target";
import { sameName, tableName } from "./values";

/** Runs statements, and gives the columns that the last describes. All with a user's SQL in them are `readOnly`. */
export type Probe = (sql: string, readOnly: boolean) => Promise<Column[]>;

/** A step has `columns` if it is sound. With neither those nor an error, it waits for a step before it. */
export interface Finding extends Shape {
  /** The columns at each port, where they are known. */
  inputs: (readonly Column[] | undefined)[];
  error?: Error;
}

export type Analysis = ReadonlyMap<string, Finding>;

const ANY_WINDOW = { start: "2000-01-01", end: "2000-01-02" };

/** An input of no rows. Each step is judged alone on those, so an error is its own, and an answer can be kept. */
function standIn({ name, columns }: Relation): string {
  const results = columns.map((own) => `CAST(NULL AS ${own.type}) AS ${quoteName(own.name)}`);
  return `${name} AS (SELECT ${results.join(", ")} LIMIT 0)`;
}

/** The server's error with its place counted in the user's own text, if it lies there. */
function placed(error: unknown, probed: string, step: Step): unknown {
  if (!(error instanceof ApiError)) return error;
  const start = step.kind === "sql" ? probed.lastIndexOf(`\n${step.settings.sql.trimEnd()}`) : -1;
  const before = probed.slice(0, start + 1).split("\n").length - 1;
  const line = start >= 0 && error.line !== null && error.line > before ? error.line - before : null;
  const { kind, hint, column } = error;
  // That code becomes a function is nothing that its author needs to be told.
  const isCode = (step.kind === "python" || step.kind === "javascript") && error.causes.length > 0;
  const [message = "", ...causes] = isCode ? error.causes : [error.message, ...error.causes];
  return new ApiError({ kind, message, causes, hint, line, column });
}

async function examine(
  step: Step,
  inputs: (Relation | undefined)[],
  finding: Finding,
  probe: Probe,
): Promise<void> {
  const ask = (sql: string, readOnly: boolean) =>
    probe(withWindow(sql, ANY_WINDOW), readOnly).catch((error) => Promise.reject(placed(error, sql, step)));
  const tableOf = (typed: string) => ask(`DESCRIBE TABLE ${tableName(typed)}`, true);
  if (step.kind === "source") finding.table = await tableOf(step.settings.table);
  const { query, definition } = compileStep(step, inputs, finding.table ?? [], "step_code");
  const given = inputs.flatMap((input) => (input ? [standIn(input)] : []));
  const prefix = given.length > 0 ? `WITH ${given.join(", ")}\n` : "";
  if (step.kind === "target") {
    const columns = inputs[0]?.columns ?? [];
    finding.table = await tableOf(step.settings.table).catch((error) =>
      isKind(error, "not_found") ? undefined : Promise.reject(error),
    );
    const namespace = splitName(step.settings.table.trim()).slice(0, -1);
    if (!finding.table && namespace.length > 0) await ask(`DESCRIBE DATABASE ${joinName(namespace)}`, true);
    const [write] = writeStatements(step.settings, prefix + query, columns, finding.table);
    if (finding.table && step.settings.write !== "create") await ask(`EXPLAIN ${write}`, false);
    finding.columns = columns;
    return;
  }
  const describe = `DESCRIBE QUERY ${prefix}SELECT * FROM (\n${query}\n)`;
  const columns = await ask(definition ? `${definition};\n${describe}` : describe, !definition);
  const twice = columns.find(({ name }, place) =>
    columns.slice(0, place).some((own) => sameName(own.name, name)),
  );
  if (twice) throw new Problem(say.twice(twice.name));
  finding.columns = columns;
}

export async function analyse(steps: readonly Step[], probe: Probe): Promise<Analysis> {
  const begun = new Map<Step, Promise<Finding>>();
  const find = async (step: Step): Promise<Finding> => {
    const feeders = feedersOf(steps, step);
    if (feeders.some((feeder) => feeder && leadingTo(steps, feeder).includes(step))) {
      return { inputs: [], error: new Problem(say.circle) };
    }
    const inputs = await Promise.all(
      feeders.map(async (feeder) => feeder && (await findingOf(feeder)).columns),
    );
    const finding: Finding = { inputs };
    if (feeders.some((feeder, port) => feeder && !inputs[port])) return finding;
    const relations = inputs.map((columns, port) => columns && { name: `step_input_${port + 1}`, columns });
    await examine(step, relations, finding, probe).catch((error: Error) => (finding.error = error));
    return finding;
  };
  const findingOf = (step: Step): Promise<Finding> => {
    const finding = begun.get(step) ?? find(step);
    begun.set(step, finding);
    return finding;
  };
  return new Map(await Promise.all(steps.map(async (step) => [step.id, await findingOf(step)] as const)));
}

export type Health = "sound" | "unfinished" | "faulty" | "waiting";

export function healthOf(finding?: Finding): Health {
  if (finding?.error) return finding.error instanceof Unfinished ? "unfinished" : "faulty";
  return finding?.columns ? "sound" : "waiting";
}
