import {
  keepPreviousData,
  QueryClient,
  useMutation,
  type UseMutationResult,
  useQuery,
  type UseQueryResult,
} from "@tanstack/react-query";
import { online } from "./connection";
import { isKind } from "./error";
import type { Result } from "./result";
import { fetchRows, type Param, runSql, type SqlOptions } from "./sql";

export const queryClient = new QueryClient({
  defaultOptions: {
    // The browser's idea of being offline says nothing of a server on this machine.
    queries: {
      staleTime: 10_000,
      networkMode: "always",
      retry: (tries, error) => tries < 2 && isKind(error, "busy"),
    },
    mutations: { networkMode: "always" },
  },
});

online.subscribe(() => {
  if (online.get())
    void queryClient.refetchQueries({
      type: "active",
      predicate: ({ state }) => isKind(state.error, "offline"),
    });
});

export interface QueryOptions extends Pick<SqlOptions, "readOnly" | "maxRows"> {
  enabled?: boolean;
  /** Reads again every so many milliseconds while the page is in view. */
  refetchInterval?: number | false;
  /** How long an answer is used without asking again. */
  staleTime?: number;
  /** Shows the last answer while that for new SQL or parameters loads, as a search does. */
  keepPrevious?: boolean;
}

function useSql<Data>(
  shape: string,
  read: (sql: string, params: readonly Param[], options: SqlOptions) => Promise<Data>,
  sql: string | null,
  params: readonly Param[],
  {
    readOnly,
    maxRows,
    keepPrevious,
    enabled = true,
    ...rest
  }: QueryOptions & { refetchOnWindowFocus?: boolean },
): UseQueryResult<Data> {
  return useQuery<Data>({
    queryKey: ["sql", sql, params, shape, readOnly, maxRows],
    queryFn: ({ signal }) => read(sql ?? "", params, { signal, readOnly, maxRows }),
    enabled: enabled && sql !== null,
    placeholderData: keepPrevious ? keepPreviousData : undefined,
    ...rest,
  });
}

/** A query's rows as objects, whose cells are as `Value` describes. With null for SQL, it waits. */
export function useRows<Row>(sql: string | null, params: readonly Param[] = [], options: QueryOptions = {}) {
  return useSql("rows", fetchRows<Row>, sql, params, options);
}

/** A query's first row, or null if it has none. */
export function useRow<Row>(sql: string | null, params: readonly Param[] = [], options: QueryOptions = {}) {
  return useSql<Row | null>(
    "row",
    async (...call) => (await fetchRows<Row>(...call))[0] ?? null,
    sql,
    params,
    options,
  );
}

/** A query's exact columns, for a grid. It may scan a table, so coming back to the tab does not run it again. */
export function useResult(sql: string | null, params: readonly Param[] = [], options: QueryOptions = {}) {
  return useSql<Result>("result", runSql, sql, params, { refetchOnWindowFocus: false, ...options });
}

/** Reads again what is on screen, and the rest when it is next shown. `texts` keeps it to keys or SQL that hold one. */
export function refresh(texts?: readonly string[]): Promise<void> {
  const named = (part: unknown) => typeof part === "string" && texts?.some((text) => part.includes(text));
  return queryClient.invalidateQueries({ predicate: ({ queryKey }) => !texts || queryKey.some(named) });
}

export interface ActionOptions<Input, Output> {
  /** A toast for when it has worked. */
  success?: string | ((output: Output, input: Input) => string);
  /** The caller shows the error, so no toast does. */
  inlineError?: boolean;
  /** What it changes, as `refresh` takes it: `["system.jobs"]`. By default, everything. */
  outdates?: readonly string[];
  onSuccess?: (output: Output, input: Input) => void;
}

/** What the page's toasts are told of an action. */
export type ActionMeta = Pick<ActionOptions<unknown, unknown>, "success" | "inlineError">;

/** A change to the lake. Even one that fails refreshes what it outdates, as a part of it may have been made. */
export function useAction<Input = void, Output = unknown>(
  act: (input: Input) => Promise<Output>,
  { success, inlineError, outdates, onSuccess }: ActionOptions<Input, Output> = {},
): UseMutationResult<Output, Error, Input> {
  return useMutation({
    mutationFn: (input: Input) => act(input),
    meta: { success, inlineError },
    onSuccess: (output, input) => onSuccess?.(output, input),
    onSettled: () => void refresh(outdates),
  });
}
