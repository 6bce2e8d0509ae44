/** A canvas, as its document holds it. The fields' names are a stored format. */
import { fieldOf, flag, list, number, oneOf, parseJson, shape, text } from "./readers";
import { readTemplate } from "./template";

/** The kind of document that holds a canvas, under the name of its job. */
export const CANVAS_KIND = "studio";
const FORMAT = 1;

export const TESTS = [
  "=",
  "<>",
  "<",
  "<=",
  ">",
  ">=",
  "in",
  "contains",
  "starts",
  "null",
  "present",
] as const;
export const JOINS = ["inner", "left", "right", "full", "semi", "anti"] as const;
export const GRAINS = ["value", "hour", "day", "week", "month", "year"] as const;
export const MEASURES = ["rows", "sum", "avg", "min", "max", "median", "count", "distinct"] as const;
export const MASKS = ["null", "hash", "partial", "email", "phone", "month", "year"] as const;
export const WRITES = ["create", "append", "overwrite", "upsert"] as const;
export const TRIGGERS = ["manual", "schedule", "change"] as const;

const names = list(text);
const script = shape({
  over: oneOf(["row", "rows"]),
  reads: names,
  outputs: list(shape({ name: text, type: text })),
  code: text,
});

/** Each kind of step's settings. A list of columns that is empty means all of them. */
const SETTINGS = {
  source: shape({ table: text, columns: names, windowColumn: text }),
  filter: shape({
    match: oneOf(["all", "any", "sql"]),
    rules: list(shape({ column: text, test: oneOf(TESTS), value: text })),
    sql: text,
  }),
  columns: shape({ keep: names, computed: list(shape({ name: text, sql: text })) }),
  join: shape({ type: oneOf(JOINS), keys: list(shape({ left: text, right: text })), take: names }),
  aggregate: shape({
    groups: list(shape({ column: text, grain: oneOf(GRAINS) })),
    measures: list(shape({ measure: oneOf(MEASURES), column: text, name: text })),
  }),
  deduplicate: shape({ keys: names, by: text, keep: oneOf(["greatest", "least"]) }),
  mask: shape({ rules: list(shape({ column: text, mask: oneOf(MASKS), first: number, last: number })) }),
  sql: shape({ sql: text }),
  python: script,
  javascript: script,
  /** It holds a copy of the template, so that a later change to that changes no job. */
  template: shape({
    name: text,
    owner: text,
    template: readTemplate,
    values: list(shape({ name: text, texts: names })),
  }),
  target: shape({ table: text, write: oneOf(WRITES), keys: names, windowColumn: text }),
};

export type Kind = keyof typeof SETTINGS;
export type Settings<K extends Kind> = ReturnType<(typeof SETTINGS)[K]>;

const readPlace = shape({ id: text, name: text, x: number, y: number, inputs: names });

/** `inputs` has, for each port, the id of the step that feeds it, or "". */
export type Step<K extends Kind = Kind> = {
  [Own in K]: ReturnType<typeof readPlace> & { kind: Own; settings: Settings<Own> };
}[K];

const readJob = shape({
  trigger: oneOf(TRIGGERS),
  schedule: text,
  timeZone: text,
  start: text,
  after: names,
  group: text,
  retries: text,
  timeout: text,
  allowOverwrite: flag,
  comment: text,
});

export type JobSettings = ReturnType<typeof readJob>;

const readWindow = shape({ start: text, end: text });

/** Wall-clock times in the job's zone. */
export type TimeWindow = ReturnType<typeof readWindow>;

export interface Canvas {
  steps: Step[];
  job: JobSettings;
  /** What previews take for the run's window. */
  window: TimeWindow;
}

const readPublished = shape({ definition: text, fingerprint: text, replaces: names });

/** The job as it was last saved: as `system.jobs` showed it, from which canvas, and the tables that it overwrites. */
export type Published = ReturnType<typeof readPublished>;

export interface CanvasDocument {
  canvas: Canvas;
  published: Published | null;
}

export interface Column {
  name: string;
  type: string;
}

export function readSettings<K extends Kind>(kind: K, value: unknown): Settings<K> {
  return SETTINGS[kind](value) as Settings<K>;
}

function readStep(value: unknown): Step | null {
  const kind = text(fieldOf(value, "kind")) as Kind;
  if (!Object.hasOwn(SETTINGS, kind)) return null;
  return { ...readPlace(value), kind, settings: readSettings(kind, fieldOf(value, "settings")) } as Step;
}

export function emptyCanvas(): Canvas {
  return { steps: [], job: readJob({}), window: readWindow({}) };
}

/** Null if it is no canvas, or one of a later release, which would be misread. */
export function parseCanvas(body: string): CanvasDocument | null {
  const json = parseJson(body);
  const all = list(readStep)(fieldOf(json, "steps"));
  const steps = all.filter((step) => step !== null);
  const ids = new Set(steps.map(({ id }) => id).filter((id) => /^\w+$/.test(id)));
  if (fieldOf(json, "format") !== FORMAT || ids.size !== all.length) return null;
  const published = fieldOf(json, "published");
  return {
    canvas: { steps, job: readJob(fieldOf(json, "job")), window: readWindow(fieldOf(json, "window")) },
    published: published ? readPublished(published) : null,
  };
}

export function canvasBody({ canvas, published }: CanvasDocument): string {
  return JSON.stringify({ format: FORMAT, ...canvas, published });
}

/** What of a canvas decides its job: not where the steps lie, nor the preview's window. */
export function meaningOf({ steps, job }: Pick<Canvas, "steps" | "job">): string {
  const parts = steps.map(({ id, name, kind, inputs, settings }) => [
    id,
    name,
    kind,
    inputs,
    readSettings(kind, settings),
  ]);
  return JSON.stringify([parts, readJob(job)]);
}

/** FNV-1a of that. A page that is served without TLS has no `crypto.subtle`. */
export function fingerprintOf(canvas: Canvas): string {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(meaningOf(canvas))) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  }
  return hash.toString(16);
}
