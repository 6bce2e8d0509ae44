/** A row of `system.pipes`, and how its parts are shown. */
import { Link } from "@tanstack/react-router";
import { quoteName, splitName } from "../../../api";
import { formatBytes, formatNumber } from "../../../i18n";
import { Badge, Muted, namespaceTarget, TableLink, type Target, type Tone } from "../../../ui";
import { t } from "./messages";

export const REFRESH_MS = 3000;

export interface Pipe {
  name: string;
  /** `files`, `kafka`, `http`, `table NAME` or `catalog NAME`. Of one that publishes, its table. */
  source: string;
  target: string;
  state: keyof typeof t.states;
  reason: string | null;
  paused_by: "user" | "error" | "rejects" | null;
  lag: number | null;
  rows_per_second: number | null;
  rows: number;
  rejects: number;
  commits: number;
  last_commit: number | null;
  last_error: string | null;
  last_error_time: number | null;
  rejects_table: string | null;
  owner: string;
  comment: string | null;
  options: Record<string, string>;
  retained_log_bytes: number | null;
}

export const pipeTarget = (pipe: string, tab?: string): Target => ({
  to: "/pipes/$pipe/{-$tab}",
  params: { pipe, tab },
});

export function kindOf({
  source,
  target,
}: Pipe): "files" | "kafka" | "http" | "table" | "catalog" | "publish" {
  if (source === "files" || source === "kafka" || source === "http") return source;
  if (source.startsWith("catalog ")) return "catalog";
  return target === "kafka" ? "publish" : "table";
}

/** In the source's own unit. A mirror's is chunks while it copies, and then bytes. */
export function lagOf(pipe: Pipe): string | null {
  const [kind, { lag }] = [kindOf(pipe), pipe];
  if (!lag) return lag === null ? null : t.caughtUp;
  if (kind === "files") return formatBytes(lag);
  if (kind === "kafka") return t.messages(lag);
  return kind === "catalog" ? formatNumber(lag) : t.snapshots(lag);
}

export const alter = ({ name }: Pipe, how: string): string => `ALTER PIPE ${quoteName(name)} ${how}`;

const TONES: Record<string, Tone> = { running: "success", retrying: "warning" };

export function PipeState({ pipe: { state, paused_by, reason } }: { pipe: Pipe }) {
  const hasFailed = state === "paused" && paused_by !== "user";
  return (
    <Badge dot tone={hasFailed ? "danger" : TONES[state]} tip={reason ?? undefined}>
      {hasFailed ? t.stopped : t.states[state]}
    </Badge>
  );
}

function Outside({ kind, place }: { kind: string; place?: string }) {
  return (
    <>
      <Muted>{kind}</Muted> {place}
    </>
  );
}

export function PipeSource({ pipe }: { pipe: Pipe }) {
  const [kind, { source, options }] = [kindOf(pipe), pipe];
  const named = source.slice(source.indexOf(" ") + 1);
  if (kind === "publish") return <TableLink name={source} />;
  if (kind === "table") return <TableLink name={named} />;
  if (kind === "catalog") {
    const catalog = options.catalog ?? named;
    return (
      <>
        <Link {...namespaceTarget([catalog])}>{catalog}</Link> <Muted>{options.tables}</Muted>
      </>
    );
  }
  return <Outside kind={t.kinds[kind]} place={options.path ?? options.topic} />;
}

export function PipeDestination({ pipe }: { pipe: Pipe }) {
  const [kind, { target, options }] = [kindOf(pipe), pipe];
  if (kind === "publish") return <Outside kind={t.kinds.kafka} place={options.topic} />;
  if (kind === "catalog") return <Link {...namespaceTarget(splitName(target))}>{target}</Link>;
  return <TableLink name={target} />;
}
