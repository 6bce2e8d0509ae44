/** The lake's names, for completion and for browsing. One list has all tables; columns are read table by table. */
import { fetchRows, joinName, openSession, queryClient, requestJson, splitName, useRows } from "../api";
import { isSystem, type LakeName, type Vocabulary } from "./complete";

export interface Named extends LakeName {
  type: string;
}

export interface DescribedColumn {
  name: string;
  type: string;
  comment: string | null;
}

const NAMES = `SELECT path, type, type = 'namespace' AS isNamespace FROM system.contents
  WHERE type <> 'volume' ORDER BY lower(namespace), lower(name)`;
const STALE_MS = 60_000;

export const useNames = () => useRows<Named>(NAMES, [], { staleTime: STALE_MS });

/** For `useQuery`. */
export function columnsQuery(path: readonly string[]) {
  const sql = `DESCRIBE ${joinName(path)}`;
  return {
    queryKey: ["columns", sql],
    staleTime: STALE_MS,
    async queryFn(): Promise<DescribedColumn[]> {
      const rows = await fetchRows<{ col_name: string; data_type: string; comment: string | null }>(sql, [], {
        readOnly: true,
      });
      return rows.map(({ col_name, data_type, comment }) => ({ name: col_name, type: data_type, comment }));
    },
  };
}

/** Completion never waits for what it has an older copy of, and does without what it cannot read. */
function known<Row>(query: {
  queryKey: unknown[];
  queryFn: () => Promise<Row[]>;
  staleTime?: number;
}): Promise<Row[]> {
  return queryClient
    .ensureQueryData({ staleTime: STALE_MS, gcTime: 30 * STALE_MS, revalidateIfStale: true, ...query })
    .catch(() => []);
}

/** Under the key that `useRows` gives it. */
const rowsOf = <Row>(sql: string) =>
  known({ queryKey: ["sql", sql, [], "rows", undefined, undefined], queryFn: () => fetchRows<Row>(sql) });

/** Only a session's completions list these. */
async function systemNames(): Promise<LakeName[]> {
  const session = await openSession();
  if (!session) throw new Error("no session is free");
  const words = await requestJson<string[]>(`/api/v1/sessions/${session.id}/completions`).finally(
    session.close,
  );
  const paths = words.map(splitName).filter((path) => path.length === 2 && isSystem(path[0]));
  return paths.map((path) => ({ path, isNamespace: false }));
}

export function lakeVocabulary(namespace = "default", given?: readonly string[]): Vocabulary {
  const names = () => rowsOf<Named>(NAMES);
  return {
    namespace: splitName(namespace),
    given,
    names: (system) =>
      system ? known({ queryKey: ["system names"], queryFn: systemNames, staleTime: Infinity }) : names(),
    functions: async () => (await rowsOf<{ function: string }>("SHOW FUNCTIONS")).map((row) => row.function),
    async columns(path) {
      // Asking about every name that is half typed, or that is a query's own, would fill the audit log with errors.
      const wanted = path.at(-1)?.toLowerCase();
      const isListed = (await names()).some(
        (name) =>
          name.path.at(-1)?.toLowerCase() === wanted &&
          name.path.length === path.length &&
          name.path[0]?.toLowerCase() === path[0]?.toLowerCase(),
      );
      const isElsewhere = path.length > 2 || isSystem(path[0]);
      return isListed || isElsewhere ? known(columnsQuery(path)) : [];
    },
  };
}
