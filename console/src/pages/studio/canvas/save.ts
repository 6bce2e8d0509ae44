import { DOCUMENTS, fetchDocument, fetchRows, refresh, runSql, saveDocument } from "../../../api";
import { confirm, errorMessage } from "../../../ui";
import { analyse, type Analysis } from "../compile/analyse";
import { jobSql, targetsOf } from "../compile/job";
import { Problem } from "../compile/problem";
import { replacesTable } from "../compile/target";
import { tableKey } from "../compile/values";
import { t } from "../messages";
import {
  type Canvas,
  CANVAS_KIND,
  canvasBody,
  fingerprintOf,
  parseCanvas,
  type Published,
  type Step,
} from "../model/canvas";
import { leadingTo } from "../model/edit";
import { type LiveJob, ONE_JOB } from "../standing";
import { probe } from "./useAnalysis";

/** A step that keeps the job from being saved. */
export class StepProblem extends Problem {
  constructor(
    readonly step: Step,
    cause: Error,
  ) {
    super(`${step.name}: ${errorMessage(cause)}`);
  }
}

/** Throws for the first faulty step among those that lead to `ends`. */
export function requireSound(steps: readonly Step[], analysis: Analysis, ends: readonly Step[]): void {
  for (const step of ends.flatMap((end) => leadingTo(steps, end))) {
    const error = analysis.get(step.id)?.error;
    if (error) throw new StepProblem(step, error);
  }
}

/** Creates or replaces the job. Null if the user would rather not. */
async function publish(name: string, canvas: Canvas, last: Published | null): Promise<Published | null> {
  const [analysis, targets] = [await analyse(canvas.steps, probe), targetsOf(canvas.steps)];
  requireSound(canvas.steps, analysis, targets);
  const sql = jobSql(name, canvas, analysis);
  const [job] = await fetchRows<LiveJob>(ONE_JOB, [name]);
  if (job && job.definition !== last?.definition) {
    const question = { title: t.replaceJob(job.name), message: last ? t.replaceChanged : t.replaceOther };
    if (!(await confirm({ ...question, action: t.replace, sql: job.definition }))) return null;
  }
  const replacing = targets.filter(({ settings }) => replacesTable(settings));
  const atRisk = replacing.filter(
    ({ id, settings }) => analysis.get(id)?.table && !last?.replaces.includes(tableKey(settings.table)),
  );
  if (atRisk.length > 0) {
    const title = t.overwriteTables(atRisk.map(({ settings }) => settings.table).join(", "));
    if (!(await confirm({ title, message: t.overwriteHint, action: t.saveJob }))) return null;
  }
  await runSql(`CREATE ${job ? "OR REPLACE " : ""}${sql}`);
  const [made] = await fetchRows<LiveJob>(ONE_JOB, [name]);
  return {
    definition: made?.definition ?? "",
    fingerprint: fingerprintOf(canvas),
    replaces: replacing.map(({ settings }) => tableKey(settings.table)),
  };
}

export interface Saving {
  name: string;
  canvas: Canvas;
  /** That of the document which the edits began from, or 0 under a new name. */
  version: number;
  /** Without it only the canvas is saved, and the job stays as it is. */
  withJob: boolean;
  shared?: boolean;
}

/** Gives the document's new version, or null if the user answered no to a question. */
export async function saveCanvas({ name, canvas, version, withJob, shared }: Saving): Promise<number | null> {
  const stored = await fetchDocument(CANVAS_KIND, name);
  if (stored && version === 0) throw new Problem(t.nameTaken(name));
  if (stored && stored.version !== version) {
    if (!(await confirm({ title: t.savedElsewhere, message: t.savedElsewhereAsk, action: t.replace })))
      return null;
  }
  const last = (stored && parseCanvas(stored.body)?.published) ?? null;
  const published = withJob ? await publish(name, canvas, last) : last;
  if (withJob && !published) return null;
  const saved = await saveDocument({
    kind: CANVAS_KIND,
    name,
    body: canvasBody({ canvas, published }),
    shared: shared ?? stored?.shared ?? false,
    version: stored?.version ?? 0,
  });
  await refresh([...DOCUMENTS, "system.jobs"]);
  return saved;
}
