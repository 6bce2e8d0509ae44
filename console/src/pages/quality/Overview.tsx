import { ChartLine } from "lucide-react";
import { Chart } from "../../chart";
import { formatDay, formatNumber, words } from "../../i18n";
import { Link } from "@tanstack/react-router";
import {
  Badge,
  Card,
  DataTable,
  Empty,
  Grid,
  QueryState,
  Segmented,
  Skeleton,
  Stat,
  useSearchParam,
} from "../../ui";
import { CheckTable } from "./Checks";
import { type Check, checksTarget, isFailing, useScores } from "./data";
import { t } from "./messages";
import { formatScore, Score, ScoreMeter } from "./parts";
import { type DayScores, DIMENSIONS, meanOf, meansBy, MEASURES, scoreTone } from "./scores";

const PERIODS = ["7", "30", "90"];

function usePeriod(): [number, (days: string) => void] {
  const [days, setDays] = useSearchParam("days", "30");
  return [PERIODS.includes(days) ? Number(days) : 30, setDays];
}

function Trend({ rows }: { rows: DayScores[] }) {
  const days = meansBy(rows, "day");
  const judged = DIMENSIONS.filter((dimension) => days.some((day) => day[dimension] !== null));
  if (days.length === 0)
    return (
      <Empty compact icon={ChartLine} title={t.noResults}>
        {t.noResultsHint}
      </Empty>
    );
  // One day makes no line.
  if (days.length === 1) {
    const bars = judged.map((dimension) => ({
      dimension: t.measures[dimension],
      score: days[0]?.[dimension] ?? null,
    }));
    return (
      <Chart
        label={t.trend}
        rows={bars}
        spec={{ kind: "bar", x: "dimension", y: ["score"], horizontal: true }}
        height={180}
        format={formatScore}
        names={t.measures}
      />
    );
  }
  // Scores lie close to 100, so the axis starts below the worst, where four round steps fit.
  const worst = Math.min(...days.flatMap((day) => MEASURES.map((measure) => day[measure] ?? 100)));
  const lowest = [96, 92, 80, 60].find((start) => start <= worst) ?? 0;
  return (
    <Chart
      label={t.trend}
      rows={days}
      spec={{ kind: "line", x: "key", y: ["score", ...judged] }}
      height={240}
      domain={[lowest, 100]}
      format={formatScore}
      formatX={(day) => formatDay(String(day))}
      names={t.measures}
    />
  );
}

/** The scores of the period, and how they went, for one table or for all. */
export function Scores({ checks, table }: { checks: Check[]; table?: string }) {
  const [days, setDays] = usePeriod();
  const scores = useScores(days, table);
  const period = (
    <Segmented
      label={t.period}
      value={String(days)}
      onValue={setDays}
      options={PERIODS.map((value) => ({ value, label: t.days(Number(value)) }))}
    />
  );
  return (
    <QueryState query={scores} loading={<Skeleton height={360} />}>
      {(rows) => {
        const mean = meanOf(meansBy(rows, "table_name"));
        const dates = [...new Set(rows.map((row) => row.day))];
        return (
          <>
            <Grid columns={6} min={130} gap={3}>
              {MEASURES.map((measure) => (
                <Stat
                  key={measure}
                  label={t.measures[measure]}
                  value={formatScore(mean[measure])}
                  tone={scoreTone(mean[measure])}
                  hint={t.checkCount(
                    checks.filter(({ dimension }) => measure === "score" || dimension === measure).length,
                  )}
                />
              ))}
            </Grid>
            <Card
              title={dates.length === 1 ? t.byDimension : t.trend}
              description={dates.length === 1 ? t.oneDay(formatDay(dates[0])) : t.trendHint}
              actions={period}
            >
              <Trend rows={rows} />
            </Card>
          </>
        );
      }}
    </QueryState>
  );
}

export function Overview({ checks }: { checks: Check[] }) {
  const [days] = usePeriod();
  const tables = meansBy(useScores(days).data ?? [], "table_name");
  const failing = checks.filter(isFailing);
  const failingOn = (table: string) => failing.filter((check) => check.table_name === table).length;
  return (
    <>
      <Scores checks={checks} />
      {failing.length > 0 && (
        <Card flush title={t.failing} description={t.failingHint}>
          <CheckTable checks={failing} maxHeight={300} />
        </Card>
      )}
      {tables.length > 0 && (
        <Card flush title={t.tables}>
          <DataTable
            label={t.tables}
            rows={tables}
            filter={tables.length > 10}
            initialSort={{ header: t.measures.score }}
            rowLink={(row) => checksTarget({ table: row.key })}
            columns={[
              {
                header: words.table,
                grow: true,
                value: (row) => row.key,
                cell: ({ key }) => (
                  <>
                    <Link {...checksTarget({ table: key })}>{key}</Link>{" "}
                    {failingOn(key) > 0 && <Badge tone="danger">{t.failingCount(failingOn(key))}</Badge>}
                  </>
                ),
              },
              {
                header: t.measures.score,
                width: 190,
                value: (row) => row.score,
                cell: (row) => <ScoreMeter score={row.score} />,
              },
              ...DIMENSIONS.map((dimension) => ({
                header: t.measures[dimension],
                align: "right" as const,
                value: (row: (typeof tables)[number]) => row[dimension],
                cell: (row: (typeof tables)[number]) => <Score score={row[dimension]} />,
              })),
              {
                header: t.failures,
                align: "right",
                value: (row) => row.failures,
                cell: (row) => t.ofRows(formatNumber(row.failures), formatNumber(row.runs)),
              },
            ]}
          />
        </Card>
      )}
    </>
  );
}
