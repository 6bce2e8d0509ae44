/** How an entry is shown, and where it leads. */
import { Link } from "@tanstack/react-router";
import {
  Cable,
  Database,
  Eye,
  FolderOpen,
  Layers,
  type LucideIcon,
  Table2,
  TableProperties,
} from "lucide-react";
import { namespaceParam } from "../../api";
import { Badge, namespaceTarget, tableTarget, type Target } from "../../ui";
import css from "./catalog.module.css";
import { type Entry, type EntryType, isContainer, nameOf } from "./entries";
import { t } from "./messages";

export const ICONS: Record<EntryType, LucideIcon> = {
  catalog: Cable,
  namespace: Database,
  table: Table2,
  view: Eye,
  "materialized view": Layers,
  "external table": TableProperties,
  volume: FolderOpen,
};

export function volumeTarget(path: readonly string[], folder?: string): Target {
  const params = { namespace: namespaceParam(path.slice(0, -1)), volume: path.at(-1) };
  return { to: "/volumes/$namespace/$volume", params, search: { folder: folder || undefined } };
}

export function targetOf(entry: Entry): Target {
  if (isContainer(entry)) return namespaceTarget(entry.path);
  return entry.type === "volume" ? volumeTarget(entry.path) : tableTarget(entry.path);
}

/** The catalog, and each namespace above a path. */
export function crumbsOf(path: readonly string[]): (Target & { label: string })[] {
  const above = path.slice(0, -1).map((label, at) => ({ label, ...namespaceTarget(path.slice(0, at + 1)) }));
  return [{ label: t.catalog, to: "/catalog", params: {} }, ...above];
}

export function EntryLink({ entry, qualified }: { entry: Entry; qualified?: boolean }) {
  const Icon = ICONS[entry.type];
  return (
    <Link {...targetOf(entry)} className={css.entry}>
      <Icon size={15} data-tip={t.types[entry.type]} />
      <span>
        {qualified && entry.path.length > 1 && <i>{entry.path.slice(0, -1).join(".")}.</i>}
        {nameOf(entry)}
      </span>
    </Link>
  );
}

/** Beyond the `most`, one badge counts the rest. */
export function TagBadges({ tags = {}, most = Infinity }: { tags?: Record<string, string>; most?: number }) {
  const texts = Object.entries(tags).map(([name, value]) => (value ? `${name}: ${value}` : name));
  const rest = texts.slice(most);
  return (
    <>
      {texts.slice(0, most).map((text) => (
        <Badge key={text}>{text}</Badge>
      ))}
      {rest.length > 0 && <Badge tip={rest.join(", ")}>+{rest.length}</Badge>}
    </>
  );
}

export function LayerBadge({ layer }: { layer?: string | null }) {
  return (
    layer && (
      <Badge tone="purple" tip={t.layer}>
        {layer}
      </Badge>
    )
  );
}
