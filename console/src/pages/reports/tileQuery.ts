import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { runSql, streamSql } from "../../api";
import { bind, isValid, type Parameter, parametersOf } from "../sql/parameters";
import type { Tile } from "./report";

/** For `refresh`. */
export const TILES = "report tile";
const MOST_ROWS = 100_000;
const STALE_MS = 60_000;

/** A tile's SQL may be anybody's and runs as its viewer, so the server is always told that it may only read. */
export function useTileQuery({ sql, namespace }: Pick<Tile, "sql" | "namespace">, parameters: Parameter[]) {
  const wrong = parametersOf(sql, parameters).find((parameter) => !isValid(parameter));
  const { sql: bound, params } = bind(sql, parameters);
  const options = { namespace, readOnly: true };
  const query = useQuery({
    queryKey: [TILES, { bound, params, namespace }],
    queryFn: ({ signal }) => runSql(bound, params, { ...options, signal, maxRows: MOST_ROWS }),
    enabled: sql.trim() !== "" && !wrong,
    placeholderData: keepPreviousData,
    staleTime: STALE_MS,
    gcTime: STALE_MS,
    refetchOnWindowFocus: false,
  });
  const parts = (signal: AbortSignal) =>
    query.data?.truncated === false && !query.isPlaceholderData
      ? [query.data]
      : streamSql(bound, params, { ...options, signal });
  return { query, wrong, parts };
}
