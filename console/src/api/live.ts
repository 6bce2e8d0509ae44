import { useState } from "react";
import { type QueryOptions, useRows } from "./queries";
import type { Param } from "./sql";

/** Rows that are read often while one of them is busy, and seldom otherwise: each read is an event of the audit log. */
export function useLiveRows<Row>(
  sql: string | null,
  params: readonly Param[],
  isBusy: (row: Row) => boolean,
  options?: QueryOptions,
) {
  const [busy, setBusy] = useState(false);
  const query = useRows<Row>(sql, params, {
    refetchInterval: busy ? 2000 : 20_000,
    staleTime: 1000,
    ...options,
  });
  if (busy !== (query.data?.some(isBusy) ?? false)) setBusy(!busy);
  return query;
}
