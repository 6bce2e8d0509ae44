import { language, locale } from "./language";

/** Stands for a missing value. */
export const NONE = "—";

type Amount = number | null | undefined;
/** Milliseconds since 1970, as rows hold a timestamp, or anything else that `Date` reads. */
export type Instant = number | string | Date | null | undefined;

function numbers(options: Intl.NumberFormatOptions): (value: Amount) => string {
  const format = new Intl.NumberFormat(locale, options);
  return (value) => (value == null ? NONE : format.format(value));
}

/** 1,234,567.89 */
export const formatNumber = numbers({ maximumFractionDigits: 2 });
/** 1.2M */
export const formatCompact = numbers({ notation: "compact", maximumFractionDigits: 1 });
/** Of a fraction: 0.125 is 12.5%. It rounds down, so that only the whole is 100%. */
export const formatPercent = (fraction: Amount): string =>
  percent(fraction == null ? null : Math.floor(fraction * 1000 + 1e-9) / 1000);

const percent = numbers({ style: "percent", maximumFractionDigits: 1 });
const tenths = numbers({ maximumFractionDigits: 1 });

/** "1 row", "1,200 rows". For English texts. */
export function plural(count: number, one: string, many = `${one}s`): string {
  return `${formatNumber(count)} ${count === 1 ? one : many}`;
}

export function formatBytes(bytes: Amount): string {
  if (bytes == null) return NONE;
  const units = ["B", "KB", "MB", "GB", "TB", "PB"];
  let [size, unit] = [bytes, 0];
  for (; Math.abs(size) >= 1023.5 && unit < units.length - 1; unit++) size /= 1024;
  return `${tenths(Math.abs(size) < 100 ? size : Math.round(size))} ${units[unit]}`;
}

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const UNITS =
  language === "zh"
    ? { ms: "毫秒", s: "秒", min: "分钟", h: "小时", d: "天" }
    : { ms: "ms", s: "s", min: "min", h: "h", d: "d" };

/** Of milliseconds: "340 ms", "2.5 s", "3 min 20 s", "2 d 4 h". */
export function formatDuration(ms: Amount): string {
  if (ms == null) return NONE;
  if (ms < 0) return `-${formatDuration(-ms)}`;
  if (ms < 999.5) return `${tenths(ms < 10 ? ms : Math.round(ms))} ${UNITS.ms}`;
  if (ms < MINUTE - 50) return `${tenths(ms / SECOND)} ${UNITS.s}`;
  const pair = (large: number, largeName: string, small: number, smallName: string) => {
    const rounded = Math.round(ms / small) * small;
    const rest = (rounded % large) / small;
    return `${formatNumber(Math.floor(rounded / large))} ${largeName}${rest ? ` ${rest} ${smallName}` : ""}`;
  };
  if (ms < HOUR - SECOND / 2) return pair(MINUTE, UNITS.min, SECOND, UNITS.s);
  if (ms < DAY - MINUTE / 2) return pair(HOUR, UNITS.h, MINUTE, UNITS.min);
  return pair(DAY, UNITS.d, HOUR, UNITS.h);
}

function instants(options: Intl.DateTimeFormatOptions): (at: Instant) => string {
  const local = new Intl.DateTimeFormat(locale, options);
  const utc = new Intl.DateTimeFormat(locale, { ...options, timeZone: "UTC" });
  return (at) => {
    if (at == null) return NONE;
    const date = new Date(at);
    if (Number.isNaN(date.getTime())) return String(at);
    // A bare date is read as midnight in UTC, which is the day before in the Americas.
    return (typeof at === "string" && at.length === 10 ? utc : local).format(date);
  };
}

/** Jan 31, 2025, 10:30:00, in the browser's zone. */
export const formatDateTime = instants({ dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
/** Jan 31, 2025 */
export const formatDate = instants({ dateStyle: "medium" });
/** Jan 31 */
export const formatDay = instants({ month: "short", day: "numeric" });
/** 10:30:00 */
export const formatTime = instants({ timeStyle: "medium", hourCycle: "h23" });

const relative = new Intl.RelativeTimeFormat(locale, { numeric: "always" });
const STEPS: [Intl.RelativeTimeFormatUnit, number][] = [
  ["year", 365 * DAY],
  ["month", 30 * DAY],
  ["day", DAY],
  ["hour", HOUR],
  ["minute", MINUTE],
];

/** "5 minutes ago", "in 2 days". */
export function formatRelative(at: Instant, now = Date.now()): string {
  if (at == null) return NONE;
  const distance = new Date(at).getTime() - now;
  if (Number.isNaN(distance)) return String(at);
  // What is due in 7 days less a moment is due in 7 days.
  const size = Math.abs(distance) * (distance > 0 ? 1.01 : 1);
  const step = STEPS.find(([, length]) => size >= length);
  if (step) return relative.format(Math.sign(distance) * Math.floor(size / step[1]), step[0]);
  if (distance > 5 * SECOND) return relative.format(Math.round(distance / SECOND), "second");
  return language === "zh" ? "刚刚" : "just now";
}
