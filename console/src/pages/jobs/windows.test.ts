import { expect, test } from "vitest";
import { addMonths, dayIn, daysAround, describeCron, formatWindow, isDay, type Period } from "./windows";

const shown = (start: string, end: string, period: Period, time_zone: string) =>
  formatWindow(
    { window_start: Date.parse(start), window_end: Date.parse(end) },
    { period, time_zone },
  ).replace(/\s/g, " ");

test("a window is shown in its job's zone, and a whole period without its end", () => {
  expect(shown("2025-01-05T16:00Z", "2025-01-06T16:00Z", "day", "Asia/Shanghai")).toBe("Jan 6, 2025");
  expect(shown("2025-03-29T23:00Z", "2025-03-30T22:00Z", "day", "Europe/Oslo")).toBe("Mar 30, 2025");
  expect(shown("2025-01-06T00:00Z", "2025-01-13T00:00Z", "week", "UTC")).toBe("Jan 6 – 12, 2025");
  expect(shown("2025-02-01T00:00Z", "2025-03-01T00:00Z", "month", "UTC")).toBe("February 2025");
  expect(shown("2025-01-06T08:00Z", "2025-01-06T09:00Z", "hour", "UTC")).toBe("Jan 6, 2025, 08:00 – 09:00");
  expect(dayIn(Date.parse("2025-01-01T02:00Z"), "America/New_York")).toBe("2024-12-31");
});

test("a month's calendar is whole weeks from Monday, with each of its days once", () => {
  for (let month = "2023-01"; month < "2026-01"; month = addMonths(month, 1)) {
    const days = daysAround(month);
    const length = new Date(Date.parse(addMonths(month, 1)) - 1).getUTCDate();
    expect([new Date(days[0] ?? "").getUTCDay(), days.length % 7]).toEqual([1, 0]);
    expect(new Set(days.filter((day) => day.startsWith(month))).size).toBe(length);
    expect(days.length - length).toBeLessThan(13);
  }
  expect(["2025-01-31", "2025-13-01", "today", "-01"].map(isDay)).toEqual([true, false, false, false]);
});

test.each([
  ["0 2 * * *", "Daily at 02:00"],
  ["@hourly", "Hourly at :00"],
  ["*/15 * * * *", "Every 15 minutes"],
  ["30 3 * * mon", "Mondays at 03:30"],
  ["0 0 * * 7", "Sundays at 00:00"],
  ["0 6 1 * *", "Monthly on day 1 at 06:00"],
])("%s reads as %s", (cron, words) => expect(describeCron(cron)).toBe(words));

test.each(["*/7 * * * *", "0 2 * * MON-FRI", "0 2 1 * MON", "0 2 L * *", "0 0 2 * * *", "0 2 * 1 *", ""])(
  "%s is not put in words that would be wrong",
  (cron) => expect(describeCron(cron)).toBe(cron),
);
