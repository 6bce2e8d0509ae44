import { useQueries, useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { fetchRows, joinName, marked, rowsOf, runSql, useRows } from "../../api";
import { type Link, networkOf } from "./network";

/** A table or view of the lake. */
export interface Relation {
  name: string;
  path: string[];
  type: string;
}

export type Relations = ReadonlyMap<string, Relation>;

const LINKS = `SELECT DISTINCT source_table AS source, target_table AS target, source_type, target_type, via, job, written_at
  FROM system.lineage ORDER BY 1, 2`;
const RELATIONS = `SELECT concat_ws('.', namespace, name) AS name, path, type FROM system.contents
  WHERE type NOT IN ('namespace', 'volume')`;

/** All links come at once, so that a change of depth or of centre waits for nothing. */
export function useLake() {
  return useQuery({
    queryKey: ["lineage", LINKS],
    async queryFn({ signal }) {
      const [links, all] = await Promise.all([
        fetchRows<Link>(LINKS, [], { signal }),
        fetchRows<Relation>(RELATIONS, [], { signal }),
      ]);
      return {
        network: networkOf(links),
        relations: new Map(all.map((own) => [own.name, own])) as Relations,
      };
    },
    structuralSharing: false,
  });
}

export type Lake = NonNullable<ReturnType<typeof useLake>["data"]>;

export interface ColumnEdge {
  source: string;
  source_column: string;
  target: string;
  /** Null if the source column only decides which rows there are. */
  target_column: string | null;
  kind: string;
  masked: boolean;
}

const EDGE = "source_table AS source, source_column, target_table AS target, target_column, kind, masked";

export function useColumnEdges(tables: readonly string[]) {
  const sql = `SELECT DISTINCT ${EDGE} FROM system.lineage WHERE source_column IS NOT NULL AND target_column IS NOT NULL
    AND (array_contains($1, source_table) OR array_contains($1, target_table))`;
  return useRows<ColumnEdge>(tables.length > 0 ? sql : null, [tables], { keepPrevious: true });
}

export interface Column {
  name: string;
  type?: string;
}

/** By table, for those that are the lake's own. */
export function useColumns(tables: readonly string[], relations: Relations) {
  const known = tables.flatMap((name) => relations.get(name) ?? []);
  const sql = `SELECT column_name AS name, data_type AS type FROM information_schema.columns
    WHERE table_schema = $1 AND table_name = $2 ORDER BY ordinal_position`;
  const results = useQueries({
    queries: known.map(({ path }) => ({
      queryKey: ["lineage", sql, path],
      queryFn: () => fetchRows<Column>(sql, [path.slice(0, -1).join("."), path.at(-1) ?? ""]),
    })),
  });
  return {
    columns: new Map(known.map(({ name }, place) => [name, results[place]?.data ?? []])),
    isLoading: results.some(({ isLoading }) => isLoading),
  };
}

export interface Affected {
  depth: number;
  name: string;
  type: string;
  /** Null if its rows are affected, and so all its columns. */
  columns: string[] | null;
  owner: string | null;
  reads: number | null;
  users: number | null;
}

export interface Trace {
  affected: Affected[];
  /** Whether more depends on it than the user may see. */
  isPartial: boolean;
  /** For a column: the edges that bring its values, and those that it and its descendants feed. */
  before: (ColumnEdge & { depth: number })[];
  after: ColumnEdge[];
}

const AFTER = `SELECT DISTINCT ${EDGE} FROM system.lineage l LEFT JOIN impact($1, $2) i ON l.source_table = i.name
  WHERE array_contains(i.columns, source_column) OR array_contains(i.columns, split_part(source_column, '.', 1))
  OR source_table = $3 AND lower($2) IN (lower(source_column), lower(split_part(source_column, '.', 1)))`;

/** What depends on a table, or on one of its columns, and what that column is made from. */
export function useTrace(table: string, column: string, relations: Relations) {
  const path = relations.get(table)?.path;
  const args = useMemo(
    () => [path ? joinName(path) : table, ...(column ? [column] : [])],
    [path, table, column],
  );
  return useQuery({
    queryKey: ["lineage", "impact", args],
    async queryFn({ signal }): Promise<Trace> {
      const [impact, before, after] = await Promise.all([
        runSql(marked(`SELECT * FROM impact($1${column && ", $2"})`), args, { signal }),
        column
          ? fetchRows<Trace["before"][number]>(`SELECT depth, ${EDGE} FROM upstream($1, $2)`, args, {
              signal,
            })
          : [],
        column ? fetchRows<ColumnEdge>(AFTER, [...args, table], { signal }) : [],
      ]);
      return {
        affected: rowsOf<Affected>(impact),
        isPartial: Boolean(impact.summary.warnings?.length),
        before,
        after,
      };
    },
  });
}
