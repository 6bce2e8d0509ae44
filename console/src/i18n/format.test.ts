import { expect, test } from "vitest";
import { formatBytes, formatDate, formatDuration, formatPercent, formatRelative } from "./format";

test("a size takes the next unit before it rounds up to it", () => {
  expect([0, 1023, 1536, 1024 ** 2 - 1, 250.4 * 1024 ** 3, null].map(formatBytes)).toEqual([
    "0 B",
    "1,023 B",
    "1.5 KB",
    "1 MB",
    "250 GB",
    "—",
  ]);
});

test("a duration never shows 60 of a smaller unit", () => {
  expect([0.25, 999.6, 2500, 59_990, 119_700, 200_000, 3_599_900, 187_200_000].map(formatDuration)).toEqual([
    "0.3 ms",
    "1 s",
    "2.5 s",
    "1 min",
    "2 min",
    "3 min 20 s",
    "1 h",
    "2 d 4 h",
  ]);
});

test("only the whole is 100%", () => {
  expect([0.9999, 1, 0.57].map(formatPercent)).toEqual(["99.9%", "100%", "57%"]);
});

test("a time is told in its largest unit", () => {
  const told = [-2000, 2000, 30_000, -150_000, 7 * 86_400_000 - 5000].map((at) => formatRelative(at, 0));
  expect(told).toEqual(["just now", "just now", "in 30 seconds", "2 minutes ago", "in 7 days"]);
});

test("a bare date is the same day in every zone", () => {
  expect(formatDate("2025-01-31")).toBe("Jan 31, 2025");
});
