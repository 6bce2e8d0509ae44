import {
  CalendarClock,
  ChartColumn,
  Database,
  Eye,
  FileCode,
  FolderOpen,
  type LucideIcon,
  Table2,
  Waves,
  Workflow,
} from "lucide-react";
import { namespaceParam, useRows } from "../api";
import { namespaceTarget, tableTarget, type Target } from "../ui";
import { t } from "./messages";

/** Something in the lake that the palette offers. */
export interface Finding {
  group: string;
  label: string;
  detail?: string;
  /** What kind of thing it is. */
  kind?: string;
  icon: LucideIcon;
  target: Target;
}

interface Item {
  path: string[];
  type: string;
  columns?: string[];
  description?: string | null;
}

const MOST = 8;
const HOLDS = "contains(lower(name), $1)";
const CLOSEST = "ORDER BY instr(lower(name), $1), length(name), name";
const WHOLE_NAME = "concat_ws('.', c.namespace, c.name)";

/** Opens no file, so it answers at once however large the lake is. */
const BY_NAME = `SELECT path, type FROM system.contents c WHERE contains(lower(${WHOLE_NAME}), $1)
ORDER BY NOT ${HOLDS}, instr(lower(name), $1), length(name), name LIMIT ${MOST}`;
const BY_MEANING = `SELECT c.path, c.type, s.columns, s.description
FROM search($1, limit => ${MOST}) s JOIN system.contents c ON s.name = ${WHOLE_NAME} ORDER BY s.score DESC`;
const JOBS = `SELECT name FROM system.jobs WHERE ${HOLDS} ${CLOSEST} LIMIT 4`;
const PIPES = `SELECT name FROM system.pipes WHERE ${HOLDS} ${CLOSEST} LIMIT 4`;
const SAVED = `SELECT kind, name, owner FROM system.documents
WHERE kind IN ('query', 'report', 'studio') AND ${HOLDS} ${CLOSEST} LIMIT 5`;

const ICONS: Record<string, LucideIcon> = {
  namespace: Database,
  view: Eye,
  volume: FolderOpen,
  query: FileCode,
  report: ChartColumn,
  studio: Workflow,
};

function itemTarget({ path, type }: Item): Target {
  if (type === "namespace") return namespaceTarget(path);
  if (type !== "volume") return tableTarget(path);
  return {
    to: "/volumes/$namespace/$volume",
    params: { namespace: namespaceParam(path.slice(0, -1)), volume: path.at(-1) },
  };
}

interface Saved {
  kind: "query" | "report" | "studio";
  name: string;
  owner: string;
}

function savedTarget({ kind, name, owner }: Saved): Target {
  if (kind === "query") return { to: "/sql/saved", search: { name, owner } };
  if (kind === "report") return { to: "/reports/$owner/$name", params: { owner, name } };
  return { to: "/studio/canvas/$name", params: { name }, search: { owner } };
}

/** What matches the text, by name first. Matches in columns, tags and descriptions follow as they come. */
export function useFindings(text: string): { findings: Finding[]; searching: boolean; error: unknown } {
  const [options, sought] = [{ enabled: text !== "", keepPrevious: true }, [text.toLowerCase()]];
  const named = useRows<Item>(BY_NAME, sought, options);
  const jobs = useRows<{ name: string }>(JOBS, sought, options);
  const pipes = useRows<{ name: string }>(PIPES, sought, options);
  const saved = useRows<Saved>(SAVED, sought, options);
  const meant = useRows<Item>(BY_MEANING, [text], { enabled: /[\p{L}\p{N}]/u.test(text) });
  if (!text) return { findings: [], searching: false, error: null };

  const known = new Set(named.data?.map(({ path }) => JSON.stringify(path)));
  const item =
    (group: string) =>
    (found: Item): Finding => ({
      group,
      label: found.path.join("."),
      detail: found.columns?.length
        ? t.palette.columns(found.columns.join(", "))
        : (found.description ?? undefined),
      kind: t.palette.types[found.type],
      icon: ICONS[found.type] ?? Table2,
      target: itemTarget(found),
    });
  const findings: Finding[] = [
    ...(named.data ?? []).map(item(t.palette.data)),
    ...(jobs.data ?? []).map(({ name }) => ({
      group: t.areas.jobs,
      label: name,
      icon: CalendarClock,
      target: { to: "/jobs/$job", params: { job: name } },
    })),
    ...(pipes.data ?? []).map(({ name }) => ({
      group: t.areas.pipes,
      label: name,
      icon: Waves,
      target: { to: "/pipes/$pipe/{-$tab}", params: { pipe: name } },
    })),
    ...(saved.data ?? []).map((found) => ({
      group: t.palette.saved,
      label: found.name,
      detail: found.owner,
      kind: t.palette.types[found.kind],
      icon: ICONS[found.kind] ?? FileCode,
      target: savedTarget(found),
    })),
    ...(meant.data ?? []).filter(({ path }) => !known.has(JSON.stringify(path))).map(item(t.palette.related)),
  ];
  const queries = [named, jobs, pipes, saved, meant];
  return {
    findings,
    searching: queries.some(({ isFetching }) => isFetching),
    error: queries.find(({ error }) => error)?.error,
  };
}
