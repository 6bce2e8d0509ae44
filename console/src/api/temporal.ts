/** Exact text for Arrow's dates, times and intervals. `unit` is Arrow's: 0 for seconds, up to 3 for nanoseconds. */

const NANOS = 1_000_000_000n;
const DAY_SECONDS = 86_400;
/** The Gregorian calendar repeats every 400 years. */
const CYCLE_DAYS = 146_097;

const two = (value: number | bigint) => String(value).padStart(2, "0");

export function nanoseconds(value: bigint | number, unit: number): bigint {
  return BigInt(value) * 1000n ** BigInt(3 - unit);
}

function fraction(nanos: bigint): string {
  return nanos ? `.${String(nanos).padStart(9, "0").replace(/0+$/, "")}` : "";
}

export function dateText(days: number): string {
  // `Date` spans fewer years than Arrow does.
  const cycles = Math.floor(days / CYCLE_DAYS);
  const date = new Date((days - cycles * CYCLE_DAYS) * DAY_SECONDS * 1000);
  const year = date.getUTCFullYear() + cycles * 400;
  const sign = year < 0 ? "-" : year > 9999 ? "+" : "";
  return `${sign}${String(Math.abs(year)).padStart(4, "0")}-${two(date.getUTCMonth() + 1)}-${two(date.getUTCDate())}`;
}

export function timeText(nanos: bigint): string {
  const seconds = nanos / NANOS;
  return `${two(seconds / 3600n)}:${two((seconds / 60n) % 60n)}:${two(seconds % 60n)}${fraction(nanos % NANOS)}`;
}

/** Gives a zone's offset at a second since 1970, as "+08:00" or "Z". */
function offsets(zone: string): (second: number) => string {
  if (/^(UTC|Z|[+-]00:?00)$/.test(zone)) return () => "Z";
  if (/^[+-]\d\d:\d\d$/.test(zone)) return () => zone;
  try {
    const format = new Intl.DateTimeFormat("en", { timeZone: zone, timeZoneName: "longOffset" });
    return (second) => {
      const date = new Date(second * 1000);
      return (!Number.isNaN(date.getTime()) && /GMT([+-][\d:]+)/.exec(format.format(date))?.[1]) || "Z";
    };
  } catch {
    // In a zone that the browser does not know, UTC still names the right instant.
    return () => "Z";
  }
}

/** Writes nanoseconds since 1970 on the clock of `zone` with its offset, or without a zone as a wall clock. */
export function timestampText(zone: string | null): (nanos: bigint) => string {
  const offsetAt = zone ? offsets(zone) : () => "";
  return (nanos) => {
    const rest = ((nanos % NANOS) + NANOS) % NANOS;
    const second = Number((nanos - rest) / NANOS);
    const offset = offsetAt(second);
    const [hours = 0, minutes = 0, seconds = 0] = offset.slice(1).split(":").map(Number);
    const local = second + (offset.startsWith("-") ? -1 : 1) * (hours * 3600 + minutes * 60 + seconds);
    const days = Math.floor(local / DAY_SECONDS);
    return `${dateText(days)} ${timeText(BigInt(local - days * DAY_SECONDS) * NANOS + rest)}${offset}`;
  };
}

/** "1 year 6 months", "2 days 03:04:05.5" */
export function intervalText(months: number, days: number, nanos: bigint): string {
  const counted = (count: number, unit: string) =>
    count ? [`${count} ${unit}${Math.abs(count) === 1 ? "" : "s"}`] : [];
  const parts = [
    ...counted(Math.trunc(months / 12), "year"),
    ...counted(months % 12, "month"),
    ...counted(days, "day"),
  ];
  if (nanos || !parts.length) parts.push(nanos < 0 ? `-${timeText(-nanos)}` : timeText(nanos));
  return parts.join(" ");
}

export function durationText(nanos: bigint): string {
  const day = BigInt(DAY_SECONDS) * NANOS;
  return intervalText(0, Number(nanos / day), nanos % day);
}
