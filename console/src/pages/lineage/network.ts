/** The lake's lineage from table to table, and the part of it that is drawn. Names are as `system.lineage` has them. */

/** A row of `system.lineage`, without its columns. */
export interface Link {
  source: string;
  target: string;
  source_type: string;
  target_type: string;
  via: string;
  job: string | null;
  written_at: number | null;
}

export type Way = "up" | "down";

export interface Dataset {
  name: string;
  type: string;
  /** The links into it, and those out of it. */
  up: Link[];
  down: Link[];
}

export type Network = ReadonlyMap<string, Dataset>;

export function networkOf(links: readonly Link[]): Network {
  const network = new Map<string, Dataset>();
  const dataset = (name: string, type: string) => {
    const known = network.get(name) ?? { name, type, up: [], down: [] };
    network.set(name, known);
    return known;
  };
  for (const link of links.filter(({ source, target }) => source !== target)) {
    dataset(link.source, link.source_type).down.push(link);
    dataset(link.target, link.target_type).up.push(link);
  }
  return network;
}

export function neighbours(network: Network, name: string, way: Way): string[] {
  return [...new Set(network.get(name)?.[way].map((link) => (way === "up" ? link.source : link.target)))];
}

/** All that lies that way, each with its distance. */
export function reach(network: Network, name: string, way: Way): Map<string, number> {
  const found = new Map([[name, 0]]);
  for (const [own, depth] of found) {
    for (const next of neighbours(network, own, way)) if (!found.has(next)) found.set(next, depth + 1);
  }
  found.delete(name);
  return found;
}

/** The datasets of one layer that found no room. */
export interface Overflow {
  layer: string;
  way: Way;
  count: number;
  /** Those in view that they are linked to. */
  from: string[];
}

export interface Extent {
  depths: Record<Way, number>;
  /** How often more has been asked for, by layer. */
  widened: Readonly<Record<string, number>>;
  /** Shown first in a crowded layer. */
  preferred?: ReadonlySet<string>;
}

const FIRST_IN_LAYER = 10;
const MORE_IN_LAYER = 20;
/** On each side. No further layer is begun beyond it, since nobody could read the graph. */
const MOST_SHOWN = 80;

export function neighbourhood(network: Network, root: string, { depths, widened, preferred }: Extent) {
  const [shown, overflows] = [new Set([root]), [] as Overflow[]];
  const weight = (name: string) => (preferred?.has(name) ? 1e9 : 0) + (network.get(name)?.down.length ?? 0);
  for (const way of ["down", "up"] as const) {
    const [seen, most] = [new Set([root]), shown.size + MOST_SHOWN];
    let last = [root];
    for (let depth = 1; depth <= depths[way] && last.length > 0 && shown.size < most; depth++) {
      const layer = `${way}${depth}`;
      const all = [...new Set(last.flatMap((name) => neighbours(network, name, way)))].filter(
        (name) => !seen.has(name),
      );
      all.sort((a, b) => weight(b) - weight(a) || a.localeCompare(b, "en", { numeric: true }));
      all.forEach((name) => seen.add(name));
      const room = FIRST_IN_LAYER + MORE_IN_LAYER * (widened[layer] ?? 0);
      // One left over would take as much room as the box that tells of it.
      const left = new Set(all.length > room + 1 ? all.slice(room) : []);
      const from = last.filter((name) => neighbours(network, name, way).some((next) => left.has(next)));
      if (left.size > 0) overflows.push({ layer, way, count: left.size, from });
      last = all.filter((name) => !left.has(name));
      last.forEach((name) => shown.add(name));
    }
  }
  return { shown, overflows };
}

/** The links among these datasets, together for each pair. */
export function linksAmong(network: Network, shown: ReadonlySet<string>): [Link, ...Link[]][] {
  const places = new Map([...shown].map((name, place) => [name, place]));
  const placeOf = ([{ target }]: [Link, ...Link[]]) => places.get(target) ?? 0;
  return [...shown].flatMap((source) => {
    const pairs = new Map<string, [Link, ...Link[]]>();
    for (const link of network.get(source)?.down.filter(({ target }) => shown.has(target)) ?? []) {
      pairs.set(link.target, [link, ...(pairs.get(link.target) ?? [])]);
    }
    return [...pairs.values()].sort((a, b) => placeOf(a) - placeOf(b));
  });
}
