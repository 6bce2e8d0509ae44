/** Schedules and windows, in words and on a calendar. A window is always shown in its job's zone. */
import { locale, NONE } from "../../i18n";
import { t } from "./messages";

/** How long a job's windows are. Null for a job that has none. */
export type Period = "hour" | "day" | "week" | "month" | "span" | null;

const formats = new Map<string, Intl.DateTimeFormat>();

function formatIn(timeZone: string, options: Intl.DateTimeFormatOptions, language: string = locale) {
  const key = JSON.stringify([timeZone, options, language]);
  let format = formats.get(key);
  try {
    format ??= new Intl.DateTimeFormat(language, { ...options, timeZone });
  } catch {
    // The server may know a zone that the browser does not.
    format = new Intl.DateTimeFormat(language, { ...options, timeZone: "UTC" });
  }
  formats.set(key, format);
  return format;
}

export interface Windowed {
  window_start: number | null;
  window_end: number | null;
}

export interface Timing {
  period: Period;
  time_zone: string;
}

export function formatWindow(
  { window_start: start, window_end: end }: Windowed,
  { period, time_zone }: Timing,
): string {
  if (start === null || end === null || period === null) return NONE;
  if (period === "month")
    return formatIn(time_zone, { year: "numeric", month: "long" }).formatRange(start, end - 1);
  const date = { year: "numeric", month: "short", day: "numeric" } as const;
  if (period === "day" || period === "week") return formatIn(time_zone, date).formatRange(start, end - 1);
  const second = start % 60_000 || end % 60_000 ? "2-digit" : undefined;
  return formatIn(time_zone, {
    ...date,
    hour: "2-digit",
    minute: "2-digit",
    second,
    hourCycle: "h23",
  }).formatRange(start, end);
}

/** The date in a zone, as 2025-01-31. */
export function dayIn(at: number, zone: string): string {
  const parts = formatIn(zone, { year: "numeric", month: "2-digit", day: "2-digit" }, "en").formatToParts(at);
  return ["year", "month", "day"].map((type) => parts.find((part) => part.type === type)?.value).join("-");
}

export const isDay = (text: string) => /^\d{4}-\d\d-\d\d$/.test(text) && !Number.isNaN(Date.parse(text));

export function addDays(day: string, days: number): string {
  return new Date(Date.parse(day) + days * 86_400_000).toISOString().slice(0, 10);
}

/** Of a month such as 2025-01. */
export function addMonths(month: string, months: number): string {
  const date = new Date(`${month}-01`);
  date.setUTCMonth(date.getUTCMonth() + months);
  return date.toISOString().slice(0, 7);
}

/** The days of the weeks that a month touches. Weeks start on Monday, as weekly windows do. */
export function daysAround(month: string): string[] {
  const first = `${month}-01`;
  const [days, next] = [[] as string[], `${addMonths(month, 1)}-01`];
  for (
    let day = addDays(first, -((new Date(first).getUTCDay() + 6) % 7));
    day < next || days.length % 7;
    day = addDays(day, 1)
  ) {
    days.push(day);
  }
  return days;
}

export const formatMonth = (month: string) =>
  formatIn("UTC", { year: "numeric", month: "long" }).format(Date.parse(`${month}-01`));

export const formatWeekday = (day: string, weekday: "short" | "long" = "short") =>
  formatIn("UTC", { weekday }).format(Date.parse(day));

const A_SUNDAY = "2023-01-01";
const WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
const SHORTHANDS = new Map([
  ["@hourly", "0 * * * *"],
  ["@daily", "0 0 * * *"],
  ["@weekly", "0 0 * * MON"],
  ["@monthly", "0 0 1 * *"],
]);

/** The common schedules in words. Others stay as they are. */
export function describeCron(cron: string): string {
  const fields = (SHORTHANDS.get(cron.toLowerCase()) ?? cron).trim().toUpperCase().split(/\s+/);
  const [minute = "", hour = "", day, month, weekday = ""] = fields;
  if (fields.length !== 5 || month !== "*") return cron;
  const isNumber = (field = "") => /^\d+$/.test(field);
  if (hour === "*" && day === "*" && weekday === "*") {
    const step = minute === "*" ? 1 : Number(/^\*\/(\d+)$/.exec(minute)?.[1]);
    if (60 % step === 0) return t.everyMinutes(step);
    return isNumber(minute) ? t.hourly(minute.padStart(2, "0")) : cron;
  }
  if (!isNumber(minute) || !isNumber(hour)) return cron;
  const time = `${hour.padStart(2, "0")}:${minute.padStart(2, "0")}`;
  if (weekday === "*")
    return day === "*" ? t.daily(time) : isNumber(day) ? t.monthly(Number(day), time) : cron;
  const place = isNumber(weekday) ? Number(weekday) : WEEKDAYS.indexOf(weekday);
  return day === "*" && place >= 0 ? t.weekly(formatWeekday(addDays(A_SUNDAY, place), "long"), time) : cron;
}
