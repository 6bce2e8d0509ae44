/** How files' sizes and partitions are put for people. */

const MB = 1 << 20;

/** The upper ends of the histogram's bars, but for the last one's. */
export const SIZE_BOUNDS = [MB / 16, MB, 8 * MB, 32 * MB, 128 * MB, 512 * MB];

/** The place of a file's size among the bars, as SQL. */
export const SIZE_BAR = `CASE ${SIZE_BOUNDS.map((bound, bar) => `WHEN file_size_in_bytes < ${bound} THEN ${bar}`).join(" ")} ELSE ${SIZE_BOUNDS.length} END`;

/** Iceberg stores years, months and hours as counts since 1970. */
const SINCE_1970: Record<string, (count: number) => string> = {
  year: (count) => String(1970 + count),
  month: (count) => new Date(Date.UTC(1970, count)).toISOString().slice(0, 7),
  hour: (count) => `${new Date(count * 3_600_000).toISOString().slice(0, 13).replace("T", " ")}:00`,
};

/** A partition's values, from its exact JSON. `transforms` is the table's partitioning as SQL spells it. */
export function partitionLabel(json: string, transforms: string): string {
  const exact = (_: string, value: unknown, read?: { source?: string }) =>
    typeof value === "number" ? (read?.source ?? String(value)) : value;
  const values = Object.entries(JSON.parse(json, exact) as Record<string, string | boolean | null>);
  const text = ([name, value]: (typeof values)[number]) => {
    const unit = /_(year|month|hour)$/.exec(name)?.[1];
    const isCount = unit && transforms.includes(`${unit}s(`) && /^-?\d{1,8}$/.test(String(value));
    return isCount ? SINCE_1970[unit]?.(Number(value)) : String(value ?? "NULL");
  };
  return values.map(text).join(" / ");
}
