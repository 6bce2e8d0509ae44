/** What the catalog lists, and how it is searched by name. */

export type EntryType =
  "catalog" | "namespace" | "table" | "view" | "materialized view" | "external table" | "volume";

export interface Entry {
  /** The parts of its full name. In another catalog, the first is that catalog's name. */
  path: string[];
  type: EntryType;
  layer?: string | null;
  owner?: string | null;
  tags?: Record<string, string>;
}

export const nameOf = (entry: Entry): string => entry.path.at(-1) ?? "";

export const isContainer = ({ type }: Entry): boolean => type === "catalog" || type === "namespace";

/** The same for two names that the lake takes for the same. No name holds a control character. */
export const pathKey = (path: readonly string[]): string => path.join("\n").toLowerCase();

/** A namespace, a table and a volume may share a name. */
export function entryKey(entry: Entry): string {
  const family = isContainer(entry) ? "n" : entry.type === "volume" ? "v" : "t";
  return `${family}\n${pathKey(entry.path)}`;
}

/** The lake's entries by their keys, and by the `pathKey` of what holds them, namespaces first. */
export function indexEntries(all: Entry[]) {
  const byKey = new Map<string, Entry>();
  const inside = new Map<string, Entry[]>();
  for (const entry of [...all.filter(isContainer), ...all.filter((entry) => !isContainer(entry))]) {
    byKey.set(entryKey(entry), entry);
    const parent = pathKey(entry.path.slice(0, -1));
    const siblings = inside.get(parent);
    if (siblings) siblings.push(entry);
    else inside.set(parent, [entry]);
  }
  return { all, byKey, inside };
}

export type Contents = ReturnType<typeof indexEntries>;

/** Those whose full name holds every word: the very name first, then its start, a part of it, and its namespace. */
export function matchNames(entries: readonly Entry[], text: string): Entry[] {
  const sought = text.trim().toLowerCase();
  const words = sought.split(/\s+/);
  const ranks: Entry[][] = [[], [], [], []];
  for (const entry of entries) {
    const [full, name] = [entry.path.join(".").toLowerCase(), nameOf(entry).toLowerCase()];
    if (!words.every((word) => full.includes(word))) continue;
    const inName = words.every((word) => name.includes(word));
    const rank = name === sought || full === sought ? 0 : name.startsWith(sought) ? 1 : inName ? 2 : 3;
    ranks[rank]?.push(entry);
  }
  return ranks.flat();
}

export interface TreeRow {
  entry: Entry;
  key: string;
  depth: number;
  /** Undefined for what holds nothing. */
  open?: boolean;
  /** Its place among its siblings, from 1, and how many those are. */
  place: number;
  siblings: number;
}

/** The rows of a tree that are in view when the entries that pass `isOpen` are open. */
export function treeRows(
  roots: readonly Entry[],
  inside: (entry: Entry) => readonly Entry[],
  isOpen: (key: string) => boolean,
): TreeRow[] {
  const rows: TreeRow[] = [];
  const add = (entries: readonly Entry[], depth: number) =>
    entries.forEach((entry, index) => {
      const key = entryKey(entry);
      const open = isContainer(entry) ? isOpen(key) : undefined;
      rows.push({ entry, key, depth, open, place: index + 1, siblings: entries.length });
      if (open) add(inside(entry), depth + 1);
    });
  add(roots, 0);
  return rows;
}

/** The keys of what lies above a path, from the top. */
export function keysAbove(path: readonly string[]): string[] {
  return path.slice(1).map((_, depth) => entryKey({ type: "namespace", path: path.slice(0, depth + 1) }));
}
