import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { queryClient, rowsOf, runSql } from "../../../api";
import { marked } from "../../../api/sql";
import { useDebounced } from "../../../ui";
import { analyse, type Analysis, type Probe } from "../compile/analyse";
import type { Step } from "../model/canvas";

export const probe: Probe = async (sql, readOnly) => {
  // A table's description is the console's own read. The others hold the user's SQL, and may fail through it.
  const result = await runSql(sql.startsWith("DESCRIBE TABLE") ? marked(sql) : sql, [], { readOnly });
  return rowsOf<{ col_name: string; data_type: string }>(result).map((row) => ({
    name: row.col_name,
    type: row.data_type,
  }));
};

const keptProbe: Probe = (sql, readOnly) =>
  queryClient.fetchQuery({
    queryKey: ["studio", "probe", sql],
    queryFn: () => probe(sql, readOnly),
    staleTime: 30_000,
  });

/** The steps as they were last examined, which is a moment behind the typing. */
export interface Examined {
  steps: Step[];
  analysis: Analysis;
  isCurrent: boolean;
}

const NOTHING = { steps: [], analysis: new Map() };

export function useAnalysis(steps: Step[]): Examined {
  const text = JSON.stringify(steps.map((step) => ({ ...step, x: 0, y: 0 })));
  const settled = useDebounced(text, 300);
  const { data, isPlaceholderData } = useQuery({
    queryKey: ["studio", "analysis", settled],
    async queryFn() {
      const steps = JSON.parse(settled) as Step[];
      return { steps, analysis: await analyse(steps, keptProbe) };
    },
    placeholderData: keepPreviousData,
    structuralSharing: false,
    gcTime: 10_000,
  });
  return { ...(data ?? NOTHING), isCurrent: data !== undefined && settled === text && !isPlaceholderData };
}
