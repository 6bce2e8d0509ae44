/** The statements that the user has run in this browser, newest first. */
import { readDraft, useDraft, writeDraft } from "../../api";
import { withoutSecrets } from "./secrets";

export interface PastRun {
  sql: string;
  namespace: string;
  at: number;
  ms: number;
  outcome: "succeeded" | "failed" | "cancelled";
  rows?: number;
}

const KEY = "sql.history";
const NONE: PastRun[] = [];
const MOST_RUNS = 200;
/** A browser stores some five million characters for a site, and unsaved tabs need them more. */
const MOST_CHARACTERS = 500_000;

export function remember(run: PastRun): void {
  // What is erased from the lake must not live on here.
  if (/^ERASE\b/i.test(run.sql) || run.sql.length > MOST_CHARACTERS / 5) return;
  const sql = withoutSecrets(run.sql);
  const earlier = (readDraft<PastRun[]>(KEY) ?? NONE).filter((past, at) => at > 0 || past.sql !== sql);
  let room = MOST_CHARACTERS;
  writeDraft(
    KEY,
    [{ ...run, sql }, ...earlier].slice(0, MOST_RUNS).filter((past) => (room -= past.sql.length) >= 0),
  );
}

export function useHistory(): [PastRun[], () => void] {
  const [runs, , clear] = useDraft(KEY, NONE);
  return [runs, clear];
}
