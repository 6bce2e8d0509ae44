import { Graph, layout } from "@dagrejs/dagre";

/** The way in which edges point. */
export type Direction = "right" | "down" | "up";

export interface Point {
  x: number;
  y: number;
}

interface Size {
  width: number;
  height: number;
}

export type Box = Point & Size;

export interface Layout extends Size {
  boxes: Map<string, Box>;
  /** By `pairOf`: the points between two nodes, of which the middle one has room for the label. */
  routes: Map<string, { through: Point[]; middle: Point }>;
}

export const pairOf = (edge: { source: string; target: string }) =>
  JSON.stringify([edge.source, edge.target]);

/** Places nodes in layers. Loops on one node, and edges to unknown nodes, are passed over. */
export function layOut(
  nodes: readonly (Size & { id: string })[],
  edges: readonly { source: string; target: string; labelWidth?: number }[],
  direction: Direction = "right",
  gap = direction === "right" ? 52 : 40,
): Layout {
  // dagre keeps ids as the keys of plain objects, where a name such as __proto__ would be lost.
  const keys = new Map(nodes.map(({ id }, place) => [id, `n${place}`]));
  const graph = new Graph();
  const rankdir = ({ right: "LR", down: "TB", up: "BT" } as const)[direction];
  graph.setGraph({ rankdir, ranksep: gap, nodesep: 24, edgesep: 12 });
  nodes.forEach(({ width, height }, place) => graph.setNode(`n${place}`, { width, height }));
  const pairs = new Map<string, [string, string]>();
  // Where nothing else decides, dagre puts the neighbour of the last edge first.
  for (const edge of edges.toReversed()) {
    const [from, to] = [keys.get(edge.source), keys.get(edge.target)];
    if (!from || !to || from === to || (pairs.has(pairOf(edge)) && !edge.labelWidth)) continue;
    pairs.set(pairOf(edge), [from, to]);
    graph.setEdge(from, to, edge.labelWidth ? { width: edge.labelWidth, height: 22, labelpos: "c" } : {});
  }
  if (nodes.length > 0) layout(graph);

  const placed: Layout = { boxes: new Map(), routes: new Map(), width: 0, height: 0 };
  const cover = ({ x, y }: Point) => {
    placed.width = Math.max(placed.width, x);
    placed.height = Math.max(placed.height, y);
  };
  nodes.forEach(({ id, width, height }, place) => {
    const { x, y } = graph.node(`n${place}`) as Point;
    placed.boxes.set(id, { x: Math.round(x - width / 2), y: Math.round(y - height / 2), width, height });
    cover({ x: x + width / 2, y: y + height / 2 });
  });
  for (const [pair, [from, to]] of pairs) {
    const { points, x, y } = graph.edge(from, to) as Partial<Point> & { points: Point[] };
    const through = points.slice(1, -1);
    const middle = x === undefined || y === undefined ? through[through.length >> 1] : { x, y };
    through.forEach(cover);
    if (middle) placed.routes.set(pair, { through, middle });
  }
  return placed;
}

/** A smooth path that passes each point along the direction's axis. */
export function curve(points: readonly Point[], direction: Direction): string {
  const piece = (to: Point, place: number) => {
    const from = points[place - 1];
    if (!from) return `M${to.x},${to.y}`;
    const [x, y] = [(from.x + to.x) / 2, (from.y + to.y) / 2];
    const bends = direction === "right" ? `${x},${from.y} ${x},${to.y}` : `${from.x},${y} ${to.x},${y}`;
    return `C${bends} ${to.x},${to.y}`;
  };
  return points.map(piece).join("");
}

const ARROWS: Record<string, Point> = {
  ArrowLeft: { x: -1, y: 0 },
  ArrowRight: { x: 1, y: 0 },
  ArrowUp: { x: 0, y: -1 },
  ArrowDown: { x: 0, y: 1 },
};

/** The box that an arrow key leads to. */
export function nearest(boxes: ReadonlyMap<string, Box>, from: string, key: string): string | undefined {
  const [start, way] = [boxes.get(from), ARROWS[key]];
  if (!start || !way) return undefined;
  let best: { id: string; cost: number } | undefined;
  for (const [id, box] of boxes) {
    const dx = box.x + box.width / 2 - start.x - start.width / 2;
    const dy = box.y + box.height / 2 - start.y - start.height / 2;
    const ahead = dx * way.x + dy * way.y;
    const cost = ahead + 3 * Math.abs(dx * way.y + dy * way.x);
    if (ahead > 1 && cost < (best?.cost ?? Infinity)) best = { id, cost };
  }
  return best?.id;
}
