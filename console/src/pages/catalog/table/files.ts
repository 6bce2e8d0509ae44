/** How files' sizes and partitions are put for people. */

/** A file's bar in the histogram: bar `n` holds the sizes from 2^n up to twice that. All under 1 KB share one. */
export const SIZE_BAR = "CAST(floor(log2(greatest(file_size_in_bytes, 512))) AS INT)";

/** The bars to draw: those that hold files, and enough beside them to give a scale. */
export function barsAround(held: readonly number[]): number[] {
  const first = Math.max(9, Math.min(...held) - 2);
  const last = Math.max(first + 7, ...held);
  return Array.from({ length: held.length && last - first + 1 }, (_, place) => first + place);
}

/** The power of 1,024 in which a chart's ticks for sizes up to `most` are round numbers. */
export const unitOf = (most: number): number => 1024 ** Math.floor(Math.log2(Math.max(1, most)) / 10);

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
