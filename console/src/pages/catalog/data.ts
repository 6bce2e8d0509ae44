/** What the catalog's pages read. Nothing here opens every table on the way to a first answer. */
import { queryOptions, useQuery } from "@tanstack/react-query";
import { fetchRows, isKind, joinName, useRows } from "../../api";
import { type Entry, indexEntries } from "./entries";

const CONTENTS = "SELECT path, type, layer, owner, tags FROM system.contents";

export const contentsQuery = queryOptions({
  queryKey: ["sql", CONTENTS],
  queryFn: async ({ signal }) => indexEntries(await fetchRows<Entry>(CONTENTS, [], { signal })),
  // Comparing two long listings takes longer than drawing the new one.
  structuralSharing: false,
  staleTime: 30_000,
});

export function useContents() {
  return useQuery(contentsQuery);
}

export interface Catalog {
  name: string;
  type: string;
  uri: string | null;
  warehouse: string | null;
  owner: string | null;
  comment: string | null;
}

export const isDatabase = ({ type }: Catalog): boolean => type !== "rest" && type !== "hive";

export function useCatalogs() {
  return useRows<Catalog>(
    "SELECT name, type, uri, warehouse, owner, comment FROM system.catalogs WHERE type <> 'lake'",
  );
}

/** The other catalog that a path leads into: null if it is the lake's, and undefined until that is known. */
export function useCatalogOf(path: readonly string[]): Catalog | null | undefined {
  const { data, isPending } = useCatalogs();
  const first = path[0]?.toLowerCase();
  return isPending ? undefined : (data?.find(({ name }) => name.toLowerCase() === first) ?? null);
}

/** What another catalog, or a namespace of one, holds. */
export function foreignEntries(catalog: Catalog, path: readonly string[]) {
  const name = joinName(path);
  return queryOptions({
    queryKey: ["foreign entries", path],
    staleTime: 60_000,
    async queryFn({ signal }): Promise<Entry[]> {
      const show = <Row>(what: string) => fetchRows<Row>(`SHOW ${what} IN ${name}`, [], { signal });
      const [namespaces, tables, views] = await Promise.all([
        show<{ namespace: string }>("DATABASES"),
        path.length > 1 ? show<{ tableName: string }>("TABLES") : [],
        path.length > 1 && isDatabase(catalog) ? show<{ viewName: string }>("VIEWS") : [],
      ]);
      const above = path.length > 1 ? `${path.slice(1).join(".")}.` : "";
      const own = (dotted: string) => (dotted.startsWith(above) ? dotted.slice(above.length) : dotted);
      const isView = new Set(views.map(({ viewName }) => viewName));
      return [
        ...namespaces.map(({ namespace }): Entry => ({ type: "namespace", path: [...path, own(namespace)] })),
        ...tables.map(({ tableName }): Entry => ({
          type: isView.has(tableName) ? "view" : "table",
          path: [...path, tableName],
        })),
      ];
    },
  });
}

export interface Figures {
  namespace: string;
  name: string;
  description: string | null;
  stored_rows: number | null;
  size_bytes: number | null;
  changed_at: number | null;
}

/** Descriptions and sizes by dotted name, of one namespace or of all. A list is shown before they come. */
export function useFigures(namespace: string | null, enabled = true) {
  const all =
    "SELECT namespace, name, description, stored_rows, size_bytes, changed_at FROM system.inventory";
  const [sql, params] = namespace === null ? [all, []] : [`${all} WHERE namespace = $1`, [namespace]];
  return useQuery({
    queryKey: ["sql", sql, params, "by name"],
    enabled,
    structuralSharing: false,
    staleTime: 30_000,
    async queryFn({ signal }) {
      const rows = await fetchRows<Figures>(sql, params, { signal });
      return new Map(rows.map((row) => [`${row.namespace}.${row.name}`, row]));
    },
  });
}

/** What the user may do to an object, such as `VOLUME a.b`. Until that is known, they may do nothing. */
export function useAccess(object: string | null) {
  const query = useRows<{ subject: string; access: string }>(object && `EXPLAIN ACCESS ON ${object}`);
  const verdict = (subject: string) => query.data?.find((row) => row.subject === subject)?.access;
  return {
    isPending: query.isPending,
    verdict,
    may: (...subjects: string[]) => subjects.every((subject) => verdict(subject) === "allowed"),
    isDenied: (subject: string) => verdict(subject) === "denied" || isKind(query.error, "denied"),
  };
}

export type Access = ReturnType<typeof useAccess>;
