import { CircleAlert } from "lucide-react";
import { Chart, suggestChart } from "../../chart";
import { ResultGrid } from "../../grid";
import { cx, Empty, QueryState, Skeleton } from "../../ui";
import { t as sqlTexts } from "../sql/messages";
import { t } from "./messages";
import type { Tile } from "./report";
import css from "./Reports.module.css";
import type { useTileQuery } from "./tileQuery";

/** A query's chart or table, or why there is none. */
export function TileBody({
  tile,
  query,
  wrong,
}: { tile: Tile } & Omit<ReturnType<typeof useTileQuery>, "parts">) {
  const label = tile.title || t.untitled;
  if (wrong)
    return <Empty compact icon={CircleAlert} tone="warning" title={sqlTexts.badParameter(wrong.name)} />;
  if (query.isPending && !query.isFetching) return <Empty compact title={t.noPreview} />;
  return (
    <div
      className={cx(css.body, query.isPlaceholderData && css.outdated)}
      aria-busy={query.isFetching}
      tabIndex={query.error ? 0 : undefined}
    >
      <QueryState
        compact
        query={query}
        loading={
          <div className={css.padded}>
            <Skeleton lines={Math.min(4, tile.height)} />
          </div>
        }
      >
        {(result) => (
          <>
            {tile.kind === "chart" ? (
              <div className={css.padded}>
                <Chart label={label} data={result} spec={tile.chart ?? suggestChart(result)} height="fill" />
              </div>
            ) : (
              <div className={css.rows}>
                <ResultGrid label={label} data={result} hidesTypes />
              </div>
            )}
            {result.truncated && (
              <p className={css.partial}>
                {tile.kind === "chart" ? t.partial : sqlTexts.firstRows(result.rowCount)}
              </p>
            )}
          </>
        )}
      </QueryState>
    </div>
  );
}
