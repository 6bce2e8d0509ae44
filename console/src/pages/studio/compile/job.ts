/** From a canvas to SQL. All of it is pure: what the lake knows of columns comes in as `Shapes`. */
import { quoteName, quoteText } from "../../../api/names";
import type { Canvas, Column, Step, TimeWindow } from "../model/canvas";
import { feedersOf, leadingTo, unusedName } from "../model/edit";
import { indented, usesWindow, withWindow } from "./fragment";
import { compileStep } from "./operators";
import { Problem, say, Unfinished } from "./problem";
import { replacesTable, writeStatements } from "./target";
import { tableKey, tableName } from "./values";

export interface Shape {
  /** What the step gives. */
  columns?: readonly Column[];
  /** Those of a source's or a target's table, if it exists. */
  table?: readonly Column[];
}

/** By the steps' ids. */
export type Shapes = ReadonlyMap<string, Shape>;

type Plan = Pick<Canvas, "steps" | "job">;

/** The prefix keeps a step from hiding a table or a function of its name. */
function sqlNames(steps: readonly Step[]): Map<Step, string> {
  const names = new Map<Step, string>();
  for (const step of steps) {
    const word = step.name
      .toLowerCase()
      .replace(/[^a-z0-9]+/g, "_")
      .replace(/^_|_$/g, "")
      .slice(0, 40);
    names.set(step, unusedName(`step_${word || step.kind}`, [...names.values()], "_"));
  }
  return names;
}

/** The query of a step's rows, and the statements that must come before it. */
export function rowsOf(
  steps: readonly Step[],
  shapes: Shapes,
  last: Step,
): { definitions: string[]; query: string } {
  const names = sqlNames(steps);
  const nameOf = (step: Step) => names.get(step) ?? "";
  const parts = leadingTo(steps, last).map((step) => {
    const inputs = feedersOf(steps, step).map(
      (own) => own && { name: nameOf(own), columns: shapes.get(own.id)?.columns ?? [] },
    );
    return { step, ...compileStep(step, inputs, shapes.get(step.id)?.table ?? [], nameOf(step)) };
  });
  const end = (last.kind === "target" ? parts.pop()?.query : undefined) ?? `SELECT *\nFROM ${nameOf(last)}`;
  const named = parts.map(({ step, query }) => `${nameOf(step)} AS (\n${indented(query)}\n)`);
  return {
    definitions: parts.flatMap(({ definition }) => definition ?? []),
    query: `WITH ${named.join(",\n")}\n${end}`,
  };
}

/** The window for previews: the canvas's own, or else the day before `now`. */
export function previewWindow({ start, end }: TimeWindow, now: number): TimeWindow {
  const midnight = (ms: number) => `${new Date(ms).toISOString().slice(0, 10)}T00:00`;
  return { start: start || midnight(now - 86_400_000), end: end || midnight(now) };
}

/** Statements that write nothing, of which the last gives a step's first rows. */
export function previewSql(
  { steps, job }: Plan,
  shapes: Shapes,
  step: Step,
  window: TimeWindow,
  rows: number,
): string {
  const { definitions, query } = rowsOf(steps, shapes, step);
  const zone = job.timeZone.trim() ? [`SET TIME ZONE ${quoteText(job.timeZone.trim())}`] : [];
  return [...zone, ...definitions, `${withWindow(query, window)}\nLIMIT ${rows}`].join(";\n");
}

export const targetsOf = (steps: readonly Step[]) => steps.filter((step) => step.kind === "target");

const sourcesOf = (steps: readonly Step[], target: Step) =>
  leadingTo(steps, target).filter((step) => step.kind === "source");

/** A target whose table another target reads comes after that one, so that every source reads as the run began. */
function inWritingOrder(steps: readonly Step[]): Step<"target">[] {
  const [left, order] = [targetsOf(steps), [] as Step<"target">[]];
  const reads = (target: Step, table: string) =>
    sourcesOf(steps, target).some((own) => tableKey(own.settings.table) === tableKey(table));
  while (left[0]) {
    const place = left.findIndex(
      (own) => !left.some((other) => other !== own && reads(other, own.settings.table)),
    );
    if (place < 0) throw new Problem(say.readAndWritten(left[0].settings.table));
    order.push(...left.splice(place, 1));
  }
  return order;
}

export function jobBody({ steps, job }: Plan, shapes: Shapes): string {
  const [targets, functions, writes] = [inWritingOrder(steps), new Set<string>(), [] as string[]];
  if (targets.length === 0) throw new Unfinished(say.target);
  for (const target of targets) {
    const { definitions, query } = rowsOf(steps, shapes, target);
    const { columns = [], table } = shapes.get(target.id) ?? {};
    definitions.forEach((definition) => functions.add(definition));
    writes.push(...writeStatements(target.settings, query, columns, table));
  }
  if (
    !job.allowOverwrite &&
    writes.some(usesWindow) &&
    targets.some(({ settings }) => replacesTable(settings))
  ) {
    throw new Problem(say.overwrite);
  }
  return [...functions, ...writes].map((statement) => `${statement};\n`).join("\n");
}

function clausesOf({ steps, job }: Plan): string[] {
  const [isScheduled, isWatching] = [job.trigger === "schedule", job.trigger === "change"];
  if (isScheduled && job.schedule.trim() === "") throw new Unfinished(say.schedule);
  const sources = targetsOf(steps).flatMap((target) => sourcesOf(steps, target));
  const watched = new Map(
    sources.map(({ settings }) => [tableKey(settings.table), tableName(settings.table)]),
  );
  if (isWatching && watched.size === 0) throw new Unfinished(say.watch);
  const options = Object.entries({
    start: isScheduled ? job.start : "",
    retries: job.retries,
    timeout: job.timeout,
    allow_overwrite: job.allowOverwrite ? "true" : "",
    comment: job.comment,
  }).flatMap(([key, value]) => (value.trim() ? [`'${key}' = ${quoteText(value.trim())}`] : []));
  return [
    job.group && `IN GROUP ${quoteName(job.group)}`,
    isScheduled && `SCHEDULE ${quoteText(job.schedule.trim())}`,
    job.timeZone.trim() && `TIME ZONE ${quoteText(job.timeZone.trim())}`,
    job.after.length > 0 && `AFTER ${job.after.map(quoteName).join(", ")}`,
    isWatching && `ON CHANGE OF ${[...watched.values()].join(", ")}`,
    options.length > 0 && `WITH (${options.join(", ")})`,
  ].flatMap((clause) => clause || []);
}

/** `CREATE JOB`, from the word `JOB` on. The caller says whether it may replace one. */
export function jobSql(name: string, plan: Plan, shapes: Shapes): string {
  const body = jobBody(plan, shapes);
  const quoted = body.includes("$$") ? quoteText(`\n${body}`) : `$$\n${body}$$`;
  return [`JOB ${quoteName(name)}`, ...clausesOf(plan), `AS ${quoted}`].join("\n");
}
