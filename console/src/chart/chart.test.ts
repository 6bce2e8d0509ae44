import { expect, test } from "vitest";
import { gridOfRows } from "../grid/data";
import { REST, shape, sourceOfGrid, sourceOfRows } from "./shape";
import { type ChartSpec, readChartSpec, suggestChart } from "./spec";

const drawn = (rows: object[], spec: Partial<ChartSpec>) =>
  shape(sourceOfRows(rows), { kind: "bar", x: "x", y: ["y"], ...spec });
const pairs = ({ points }: ReturnType<typeof shape>) => points.map(({ x, values }) => [x, ...values]);
const many = (length: number, row: (n: number) => object) => Array.from({ length }, (_, n) => row(n));

test("the first chart follows the columns", () => {
  const suggested = (rows: object[]) => {
    const data = gridOfRows(Object.keys(rows[0]), rows);
    return suggestChart({
      ...data,
      columns: data.columns.map((one) => (one.name === "day" ? { ...one, kind: "date" } : one)),
    });
  };
  expect(suggested([{ n: 1 }])).toEqual({ kind: "number", y: ["n"] });
  expect(suggested(many(3, (n) => ({ city: `c${n}`, city_id: n, fare: n })))).toEqual({
    kind: "bar",
    x: "city",
    y: ["fare"],
  });
  expect(suggested(many(4, (n) => ({ day: `2025-01-0${1 + (n >> 1)}`, city: `c${n % 2}`, n })))).toEqual({
    kind: "line",
    x: "day",
    y: ["n"],
    series: "city",
  });
  expect(suggested(many(3, (n) => ({ km: n / 2, fare: n })))).toEqual({
    kind: "scatter",
    x: "km",
    y: ["fare"],
  });
  expect(suggested(many(3, (n) => ({ city: `c${n}` })))).toEqual({
    kind: "bar",
    x: "city",
    y: [],
    aggregate: "count",
  });
});

test("rows with one x are combined, and NULL is neither zero nor the text NULL", () => {
  const rows = [
    { x: "a", y: 1 },
    { x: "a", y: 3 },
    { x: "a", y: null },
    { x: null, y: 5 },
    { x: "NULL", y: null },
  ];
  expect(pairs(drawn(rows, {}))).toEqual([
    ["a", 4],
    [null, 5],
    ["NULL", null],
  ]);
  expect(pairs(drawn(rows, { aggregate: "avg" }))[0]).toEqual(["a", 2]);
  expect(pairs(drawn(rows, { aggregate: "count" }))[0]).toEqual(["a", 3]);
});

test("times are drawn in order, whatever their offsets", () => {
  const rows = ["2025-01-01 03:00:00Z", "2025-01-01 10:00:00+08:00", "2025-01-01 01:00:00"].map((x, y) => ({
    x,
    y,
  }));
  const shaped = drawn(rows, { kind: "line" });
  expect([shaped.axis, ...shaped.points.map(({ values }) => values[0])]).toEqual(["time", 2, 1, 0]);
});

test("what is cut is counted, and what is folded keeps its sum", () => {
  const rows = many(300, (n) => ({ x: `x${n}`, y: 1, s: `s${n % 20}` }));
  expect(drawn(rows, {})).toMatchObject({ total: 300, points: { length: 200 } });
  expect(pairs(drawn(rows, { kind: "pie" })).at(-1)).toEqual([REST, 293]);
  const { series, points } = drawn(
    rows.map((row) => ({ ...row, x: "all" })),
    { series: "s" },
  );
  expect([series.length, series[7].isRest, points[0].values[7]]).toEqual([8, true, 13 * 15]);
});

test("two long ids stay two bars", () => {
  const data = gridOfRows(
    ["x", "y"],
    [
      ["9007199254740992", 1],
      ["9007199254740993", 1],
    ],
  );
  const columns = data.columns.map((column) => ({ ...column, kind: "number" as const }));
  expect(shape(sourceOfGrid({ ...data, columns }), { kind: "bar", x: "x", y: ["y"] }).points).toHaveLength(2);
});

test("a stored chart may hold anything", () => {
  expect([null, 7, { kind: "radar" }].map(readChartSpec)).toEqual([undefined, undefined, undefined]);
  expect(readChartSpec({ kind: "bar", x: {}, y: ["a", 1], aggregate: "constructor" })).toEqual({
    kind: "bar",
    y: ["a"],
  });
});
