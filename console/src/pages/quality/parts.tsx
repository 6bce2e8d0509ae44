import { formatNumber, NONE } from "../../i18n";
import { Inline, Meter, Muted, StateBadge } from "../../ui";
import type { Check } from "./data";
import { t } from "./messages";
import { scoreTone } from "./scores";

/** It rounds down, so that only the whole is 100%. */
export function formatScore(score: number | null): string {
  return score === null ? NONE : `${formatNumber(Math.floor(score * 100 + 1e-6) / 100)}%`;
}

export function Score({ score }: { score: number | null }) {
  if (score === null) return <Muted>{NONE}</Muted>;
  return (
    <span data-tone={scoreTone(score)} style={{ color: score < 99 ? "var(--tone)" : undefined }}>
      {formatScore(score)}
    </span>
  );
}

export function ScoreMeter({ score }: { score: number | null }) {
  return (
    <Inline gap={3}>
      <span style={{ display: "grid", flex: 1 }}>
        <Meter label={t.measures.score} value={(score ?? 0) / 100} tone={scoreTone(score)} />
      </span>
      <strong style={{ width: 52, textAlign: "right" }}>{formatScore(score)}</strong>
    </Inline>
  );
}

export function Outcome({ check }: { check: Check }) {
  if (check.outcome) return <StateBadge state={check.outcome} tip={check.detail} />;
  return <Muted>{check.expectation === null ? t.hidden : t.notRun}</Muted>;
}

export function failedRows({
  rows_failed,
  rows_checked,
}: Pick<Check, "rows_failed" | "rows_checked">): string | null {
  return rows_failed === null || rows_checked === null
    ? null
    : t.ofRows(formatNumber(rows_failed), formatNumber(rows_checked));
}
