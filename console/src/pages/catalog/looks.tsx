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
      <Icon size={15} />
      <span>
        {qualified && entry.path.length > 1 && <i>{entry.path.slice(0, -1).join(".")}.</i>}
        {nameOf(entry)}
      </span>
    </Link>
  );
}

export const tagText = (name: string, value: string | null): string => (value ? `${name}: ${value}` : name);

export function TagBadges({ tags = {} }: { tags?: Record<string, string> }) {
  return Object.entries(tags).map(([name, value]) => <Badge key={name}>{tagText(name, value)}</Badge>);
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
