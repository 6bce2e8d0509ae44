import type { Tone } from "../../ui";

export const DIMENSIONS = ["completeness", "validity", "uniqueness", "consistency", "timeliness"] as const;
export const MEASURES = ["score", ...DIMENSIONS] as const;

/** Percentages. A dimension that no check has judged is null. */
export type Scores = Record<(typeof MEASURES)[number], number | null> & { runs: number; failures: number };

/** A row of `system.quality_report`. */
export type DayScores = Scores & { table_name: string; day: string };

/** The mean of each score, leaving out what was not judged, and the totals of the counts. */
export function meanOf(rows: readonly Scores[]): Scores {
  const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
  const means = MEASURES.map((measure) => {
    const judged = rows.map((row) => row[measure]).filter((score) => score !== null);
    return [measure, judged.length ? sum(judged) / judged.length : null];
  });
  const counts = { runs: sum(rows.map((row) => row.runs)), failures: sum(rows.map((row) => row.failures)) };
  return { ...Object.fromEntries(means), ...counts } as Scores;
}

/** In the order in which each first comes. */
export function meansBy(
  rows: readonly DayScores[],
  column: "table_name" | "day",
): (Scores & { key: string })[] {
  const groups = new Map<string, DayScores[]>();
  for (const row of rows) groups.set(row[column], [...(groups.get(row[column]) ?? []), row]);
  return [...groups].map(([key, group]) => ({ ...meanOf(group), key }));
}

export function scoreTone(score: number | null): Tone {
  return score === null ? "neutral" : score >= 99 ? "success" : score >= 90 ? "warning" : "danger";
}
