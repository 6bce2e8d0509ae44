/** Changes to a canvas's steps and connections. Each gives a new list. */
import { inputsNamedIn } from "../compile/fragment";
import { type Kind, readSettings, type Step } from "./canvas";

export const STEP_SIZE = { width: 208, height: 52 };
const [ACROSS, DOWN] = [240, 96];
const MOST_SQL_INPUTS = 4;

/** What the palette offers: a kind, a name to start from, and settings that are not the defaults. */
export interface Blueprint {
  kind: Kind;
  name: string;
  settings?: unknown;
}

/** How many inputs a step takes. A step in SQL always has one to spare. */
export function portsOf(step: Step): number {
  if (step.kind === "sql") return Math.min(MOST_SQL_INPUTS, step.inputs.findLastIndex(Boolean) + 2);
  if (step.kind === "template") return inputsNamedIn(step.settings.template.sql);
  return step.kind === "source" ? 0 : step.kind === "join" ? 2 : 1;
}

/** For each port, the step that feeds it. */
export function feedersOf(steps: readonly Step[], step: Step): (Step | undefined)[] {
  const feeder = (_: unknown, port: number) =>
    steps.find(({ id, kind }) => id === step.inputs[port] && kind !== "target");
  return Array.from({ length: portsOf(step) }, feeder);
}

/** The step and all that it reads, each after its own inputs. */
export function leadingTo(steps: readonly Step[], last: Step): Step[] {
  const [seen, order] = [new Set<Step>(), [] as Step[]];
  const visit = (step?: Step) => {
    if (!step || seen.has(step)) return;
    seen.add(step);
    feedersOf(steps, step).forEach(visit);
    order.push(step);
  };
  visit(last);
  return order;
}

/** Not from a target, and not in a circle. */
export function mayConnect(steps: readonly Step[], from: string, to: string): boolean {
  const source = steps.find(({ id }) => id === from);
  return (
    source !== undefined && source.kind !== "target" && !leadingTo(steps, source).some(({ id }) => id === to)
  );
}

/** With "" for `from`, it clears the port. */
export function connect(steps: Step[], from: string, to: string, port: number): Step[] {
  if (from && !mayConnect(steps, from, to)) return steps;
  const fed = ({ inputs }: Step) =>
    Array.from({ length: Math.max(inputs.length, port + 1) }, (_, at) =>
      at === port ? from : (inputs[at] ?? ""),
    );
  return steps.map((step) => (step.id === to ? { ...step, inputs: fed(step) } : step));
}

/** What a removed step fed is fed by its input, if it had just one. */
export function removeStep(steps: Step[], id: string): Step[] {
  const inputs = steps.find((step) => step.id === id)?.inputs.filter(Boolean) ?? [];
  const bridge = inputs.length === 1 ? (inputs[0] ?? "") : "";
  return steps
    .filter((step) => step.id !== id)
    .map((step) => ({ ...step, inputs: step.inputs.map((input) => (input === id ? bridge : input)) }));
}

export function unusedName(wanted: string, taken: readonly string[], joint = " "): string {
  const known = new Set(taken.map((name) => name.toLowerCase()));
  let name = wanted;
  for (let count = 2; known.has(name.toLowerCase()); count++) name = `${wanted}${joint}${count}`;
  return name;
}

/** A step at a point. Without one it takes a free place, and follows `after` if it can be fed by that. */
export function newStep(
  steps: readonly Step[],
  blueprint: Blueprint,
  at?: { x: number; y: number },
  after?: Step,
): Step {
  const { kind } = blueprint;
  const last = Math.max(0, ...steps.map(({ id }) => Number(id.slice(1)) || 0));
  const step = {
    id: unusedName(
      `s${last + 1}`,
      steps.map(({ id }) => id),
      "_",
    ),
    name: unusedName(
      blueprint.name,
      steps.map(({ name }) => name),
    ),
    x: 0,
    y: 0,
    inputs: [] as string[],
    kind,
    settings: readSettings(kind, blueprint.settings),
    ...at,
  } as Step;
  if (at) return step;
  if (after && after.kind !== "target" && portsOf(step) > 0) {
    Object.assign(step, { x: after.x, y: after.y + DOWN, inputs: [after.id] });
  } else if (steps.length > 0) {
    Object.assign(step, { x: Math.min(...steps.map(({ x }) => x)), y: Math.min(...steps.map(({ y }) => y)) });
  }
  const covers = ({ x, y }: Step) =>
    Math.abs(x - step.x) < STEP_SIZE.width && Math.abs(y - step.y) < STEP_SIZE.height;
  while (Math.abs(step.x) < 1e9 && steps.some(covers)) step.x += ACROSS;
  return step;
}
