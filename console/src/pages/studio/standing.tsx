import { Badge } from "../../ui";
import { t } from "./messages";
import { type CanvasDocument, fingerprintOf } from "./model/canvas";

/** A job, as `system.jobs` shows it. */
export interface LiveJob {
  name: string;
  definition: string;
  schedule: string | null;
  time_zone: string;
  last_state: string | null;
  last_ended_at: number | null;
}

export const JOBS =
  "SELECT name, definition, schedule, time_zone, last_state, last_ended_at FROM system.jobs";
export const ONE_JOB = `${JOBS} WHERE lower(name) = lower($1)`;

const TONES = {
  draft: "neutral",
  current: "success",
  ahead: "warning",
  changed: "danger",
  missing: "warning",
} as const;

/** How a canvas stands to the job of its name. */
export type Standing = keyof typeof TONES;

export function standingOf({ canvas, published }: CanvasDocument, job?: LiveJob | null): Standing {
  if (!published) return "draft";
  if (!job) return "missing";
  if (job.definition !== published.definition) return "changed";
  return fingerprintOf(canvas) === published.fingerprint ? "current" : "ahead";
}

export function StandingBadge({ standing }: { standing: Standing }) {
  return (
    <Badge dot tone={TONES[standing]} tip={t.standingTips[standing]}>
      {t.standings[standing]}
    </Badge>
  );
}
