/** The SQL of the forms of jobs and alerts. Each function gives null while its form lacks something. */
import { quoteName, quoteText } from "../../api";
import type { Job } from "./data";
import { addDays, isDay, type Windowed } from "./windows";

export interface RunForm {
  which: "latest" | "window" | "range" | "stale";
  /** Two days, both included, or two times of day, of which the second is not. */
  from: string;
  to: string;
  upstream: boolean;
  downstream: boolean;
  force: boolean;
}

function rangeOf({ which, from, to }: RunForm, window?: Windowed): string[] | null {
  if (which === "window") {
    const ends = [window?.window_start, window?.window_end];
    return ends.every((end) => end != null)
      ? ends.map((end) => new Date(end).toISOString().replace(".000", ""))
      : null;
  }
  if (!from || !to) return null;
  return [from, isDay(to) ? addDays(to, 1) : to].map((time) => time.replace("T", " "));
}

/** Without a job, it runs the stale windows of all. Whatever a server can run without the page is left to one. */
export function runSql(
  job: string | null,
  form: RunForm,
  window?: Windowed,
): { run: string; plan: string } | null {
  const words = job === null ? ["RUN STALE JOBS"] : [`RUN JOB ${quoteName(job)}`];
  if (job !== null) {
    if (form.which === "stale") words.push("STALE");
    else if (form.which !== "latest") {
      const range = rangeOf(form, window);
      if (!range) return null;
      words.push(`FROM ${range.map(quoteText).join(" TO ")}`);
    }
    const sides = [form.upstream && "UPSTREAM", form.downstream && "DOWNSTREAM"].filter(Boolean);
    if (sides.length) words.push(`WITH ${sides.join(", ")}`);
  }
  if (form.force) words.push("FORCE");
  const text = words.join(" ");
  return { run: form.which === "stale" ? text : `${text} NOWAIT`, plan: `${text} DRY RUN` };
}

/** A job's definition as SQL that replaces it. Its names and its schedule mean what they do in its own namespace and zone. */
export function replacementSql(job: Pick<Job, "definition" | "namespace" | "time_zone">): string {
  const create = (job.definition ?? "").replace(
    /^CREATE\s+JOB(\s+IF\s+NOT\s+EXISTS)?/i,
    "CREATE OR REPLACE JOB",
  );
  return `USE ${job.namespace};\nSET TIME ZONE ${quoteText(job.time_zone)};\n\n${create}`;
}

export interface AlertForm {
  name: string;
  /** As `system.alerts` has it. */
  condition: string;
  channels: string[];
  /** For late jobs. */
  minutes: string;
  query: string;
  every: string;
  comment: string;
}

export function alertSql(
  { name, condition, channels, minutes, query, every, comment }: AlertForm,
  zone: string,
): string | null {
  const isQuery = condition === "query";
  if (!name.trim() || !channels.length || (isQuery && !query.trim())) return null;
  const late = condition === "late job" && minutes ? ` BY ${quoteText(`${minutes} minutes`)}` : "";
  const clauses = [
    `CREATE ALERT ${quoteName(name.trim())}`,
    !isQuery && `ON ${condition.toUpperCase()}${late}`,
    `TO ${channels.map(quoteName).join(", ")}`,
    isQuery && `EVERY ${quoteText(every)}`,
    (isQuery || condition === "quality report") && `TIME ZONE ${quoteText(zone)}`,
    comment.trim() && `COMMENT ${quoteText(comment.trim())}`,
  ];
  return clauses.filter(Boolean).join(" ") + (isQuery ? `\nAS ${query.trim()}` : "");
}

/** Options that are empty are left out. */
export function channelSql(name: string, options: Record<string, string>): string {
  const pairs = Object.entries(options).filter(([, value]) => value);
  const list = pairs.map(([key, value]) => `${quoteText(key)} = ${quoteText(value)}`).join(", ");
  return `CREATE ALERT CHANNEL ${quoteName(name.trim())}\nWITH (${list})`;
}
