import { expect, test } from "vitest";
import { linksAmong, neighbourhood, networkOf, reach } from "./network";

const network = (...pairs: string[]) =>
  networkOf(
    pairs.map((pair) => ({
      source: pair.split(">")[0]!,
      target: pair.split(">")[1]!,
      source_type: "table",
      target_type: "table",
      via: "statement",
      job: null,
      written_at: null,
    })),
  );
const extent = (up: number, down: number) => ({ depths: { up, down }, widened: {} });

test("each side is followed to its own depth, and a sibling is not shown", () => {
  const lake = network("a>b", "b>c", "c>d", "d>e", "b>sibling");
  expect([...neighbourhood(lake, "c", extent(1, 2)).shown].sort()).toEqual(["b", "c", "d", "e"]);
  expect([...neighbourhood(lake, "c", extent(Infinity, 0)).shown].sort()).toEqual(["a", "b", "c"]);
});

test("a cycle ends, and a table's link to itself is left out", () => {
  const lake = network("a>b", "b>c", "c>a", "a>a");
  expect([...reach(lake, "a", "down")]).toEqual([
    ["b", 1],
    ["c", 2],
  ]);
  const { shown } = neighbourhood(lake, "a", extent(Infinity, Infinity));
  expect(linksAmong(lake, shown)).toHaveLength(3);
});

test("a crowded layer shows the preferred first, counts the rest, and widens on request", () => {
  const lake = network(...Array.from({ length: 300 }, (_, n) => `hub>t${n}`));
  const first = neighbourhood(lake, "hub", { ...extent(0, 1), preferred: new Set(["t299"]) });
  expect([first.shown.size, first.shown.has("t299")]).toEqual([11, true]);
  expect(first.overflows).toEqual([{ layer: "down1", way: "down", count: 290, from: ["hub"] }]);
  expect(neighbourhood(lake, "hub", { ...extent(0, 1), widened: { down1: 1 } }).overflows[0]!.count).toBe(
    270,
  );
});

test("a very long chain is cut", () => {
  const lake = network(...Array.from({ length: 500 }, (_, n) => `t${n}>t${n + 1}`));
  expect(neighbourhood(lake, "t250", extent(Infinity, Infinity)).shown.size).toBe(161);
});
