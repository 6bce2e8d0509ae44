import { expect, test } from "vitest";
import { layOut, nearest, pairOf } from "./layout";

const boxes = (...ids: string[]) => ids.map((id) => ({ id, width: 100, height: 40 }));
const edge = (source: string, target: string) => ({ source, target });

test("a target lies beyond its source, in each direction", () => {
  const way = (direction: "right" | "down" | "up") => {
    const [a, b] = [...layOut(boxes("a", "b"), [edge("a", "b")], direction).boxes.values()];
    return [Math.sign(b!.x - a!.x), Math.sign(b!.y - a!.y)];
  };
  expect([way("right"), way("down"), way("up")]).toEqual([
    [1, 0],
    [0, 1],
    [0, -1],
  ]);
});

test("any name, a cycle, a loop and an edge to nothing are laid out", () => {
  const edges = [
    edge("__proto__", "constructor"),
    edge("constructor", "__proto__"),
    edge("", ""),
    edge("", "gone"),
  ];
  const layout = layOut(boxes("__proto__", "constructor", ""), edges);
  expect(new Set([...layout.boxes.values()].map(({ x, y }) => `${x} ${y}`)).size).toBe(3);
  expect(new Set(layout.routes.keys())).toEqual(new Set(edges.slice(0, 2).map(pairOf)));
  expect(layOut([], []).width).toBe(0);
});

test("an arrow key leads to the neighbour on that side", () => {
  const layout = layOut(boxes("a", "b", "c"), [edge("a", "b"), edge("b", "c")]);
  const reached = ["ArrowLeft", "ArrowRight", "ArrowUp", "x"].map((key) => nearest(layout.boxes, "b", key));
  expect(reached).toEqual(["a", "c", undefined, undefined]);
});

test("a node's inputs lie in the order of its edges", () => {
  const placed = layOut(
    boxes("left", "right", "join"),
    [edge("left", "join"), edge("right", "join")],
    "down",
  ).boxes;
  expect(placed.get("left")!.x).toBeLessThan(placed.get("right")!.x);
});
