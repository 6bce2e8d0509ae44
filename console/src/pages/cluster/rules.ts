import { quoteName, quoteText } from "../../api";

export interface RuleForm {
  name: string;
  /** "workers", or a metric. */
  kind: string;
  amount: string;
  /** For a number of workers: its hours, if it has any. */
  from: string;
  to: string;
  days: string;
  zone: string;
  /** For a metric: how long it must be over its limit. */
  after: string;
}

/** Null while the form lacks something. */
export function ruleSql({ name, kind, amount, from, to, days, zone, after }: RuleForm): string | null {
  if (!name.trim() || !amount) return null;
  const head = `CREATE SCALING RULE ${quoteName(name.trim())} KEEP`;
  if (kind !== "workers")
    return `${head} ${kind} AT MOST ${Number(amount)}${after.trim() && ` AFTER ${quoteText(after.trim())}`}`;
  const always = `${head} ${Number(amount)} WORKERS`;
  if (!from && !to && !days.trim()) return always;
  const on = days.trim() && ` ON ${quoteText(days.trim())}`;
  return from && to
    ? `${always} FROM ${quoteText(from)} TO ${quoteText(to)}${on} TIME ZONE ${quoteText(zone)}`
    : null;
}
