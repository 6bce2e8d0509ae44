/** Maintenance in words, here and on a table's page. */
import { formatBytes, formatNumber } from "../../i18n";
import { t } from "./messages";

export const actionName = (action: string): string => t.actions[action] ?? action;

/** A procedure's counts, which come as `added_data_files=1, rewritten_bytes=13601`, without the zeros. */
export function describeResult(result: string): string {
  const parts = result.split(", ").map((part) => {
    const [, name, count] = /^(\w+)=(\d+)$/.exec(part) ?? [];
    if (!name) return part;
    const amount = name.includes("bytes") ? formatBytes(Number(count)) : formatNumber(Number(count));
    return count !== "0" && `${t.counts[name] ?? name.replaceAll("_", " ")} ${amount}`;
  });
  return parts.filter(Boolean).join(" · ") || t.nothingToDo;
}
