/** How datasets, and the jobs between them, are shown. */
import { Link as RouterLink } from "@tanstack/react-router";
import { CalendarClock, Eye, FileInput, Layers, type LucideIcon, Table2, Waves } from "lucide-react";
import type { Target, Tone } from "../../ui";
import css from "./lineage.module.css";
import { t } from "./messages";
import type { Link } from "./network";
import type { Lake } from "./queries";

export const lineageTarget = (table: string, column?: string): Target => ({
  to: "/lineage",
  search: { table, column },
});

const LOOKS = {
  table: [Table2, "accent"],
  "external table": [Table2, "accent"],
  view: [Eye, "purple"],
  "materialized view": [Layers, "purple"],
  external: [FileInput, "neutral"],
} satisfies Record<string, [LucideIcon, Tone]>;

/** `title` is the last part of a name or a path, and `place` what comes before it. */
export function lookOf({ network, relations }: Lake, name: string) {
  const relation = relations.get(name);
  const named = relation?.type ?? network.get(name)?.type ?? "table";
  const type = (Object.hasOwn(LOOKS, named) ? named : "table") as keyof typeof LOOKS;
  const [icon, tone] = LOOKS[type];
  // A pattern says little without its folder.
  const last = type === "external" ? /(?:[^/]+\/)?[^/]*\*.*$|[^/]+\/?$/ : /[^.]+$/;
  const title = relation?.path.at(-1) ?? last.exec(name)?.[0] ?? name;
  return { icon, tone, type: t.types[type], title, place: name.slice(0, -title.length).replace(/[./]$/, "") };
}

export function DatasetLink({ lake, name, column }: { lake: Lake; name: string; column?: string }) {
  const { icon: Icon, tone } = lookOf(lake, name);
  return (
    <RouterLink {...lineageTarget(name, column)} className={css.dataset} title={name}>
      <Icon size={14} data-tone={tone} />
      <span>
        {name}
        {column && <b>.{column}</b>}
      </span>
    </RouterLink>
  );
}

/** The links that a job or a pipe makes, one for each of those. */
export const writersOf = (links: readonly Link[]) => [
  ...new Map(links.filter(({ job }) => job).map((link) => [`${link.via} ${link.job}`, link])).values(),
];

export function Writer({ link: { via, job } }: { link: Link }) {
  const name = job ?? "";
  const Icon = via === "pipe" ? Waves : CalendarClock;
  const content = (
    <>
      <Icon size={12} />
      <span>{name}</span>
    </>
  );
  if (via === "openlineage")
    return (
      <span className={css.writer} title={t.reported(name)}>
        {content}
      </span>
    );
  const target: Target =
    via === "pipe"
      ? { to: "/pipes/$pipe", params: { pipe: name } }
      : { to: "/jobs/$job", params: { job: name } };
  return (
    <RouterLink {...target} className={css.writer} title={via === "pipe" ? t.pipe(name) : t.job(name)}>
      {content}
    </RouterLink>
  );
}
