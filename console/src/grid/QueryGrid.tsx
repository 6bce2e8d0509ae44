import { type Param, useResult } from "../api";
import { QueryState } from "../ui";
import css from "./Grid.module.css";
import { MOST_ROWS } from "./limits";
import { t } from "./messages";
import { ResultGrid } from "./ResultGrid";

export interface QueryGridProps {
  label: string;
  sql: string | null;
  params?: readonly Param[];
  readOnly?: boolean;
  maxRows?: number;
}

/** Runs a query and shows its rows, or why there are none. */
export function QueryGrid({ label, sql, params, readOnly, maxRows = MOST_ROWS }: QueryGridProps) {
  const query = useResult(sql, params, { readOnly, maxRows });
  return (
    <QueryState query={query}>
      {(result) => (
        <div className={css.stacked}>
          <ResultGrid label={label} data={result} />
          {result.truncated && <p className={css.note}>{t.firstRows(result.rowCount)}</p>}
        </div>
      )}
    </QueryState>
  );
}
