import {
  type Edge,
  EdgeLabelRenderer,
  type EdgeProps,
  Handle,
  type Node,
  type NodeProps,
  Position,
  ReactFlowProvider,
} from "@xyflow/react";
import { type KeyboardEvent, type ReactNode, type SyntheticEvent, useMemo, useRef } from "react";
import { cx } from "../ui";
import { LEAST_ZOOM, useCamera } from "./camera";
import { Flow } from "./Flow";
import css from "./graph.module.css";
import { type Box, curve, type Direction, type Layout, layOut, nearest, pairOf, type Point } from "./layout";
import { t } from "./messages";

export interface GraphNode {
  id: string;
  /** Its name for screen readers. */
  label: string;
  width: number;
  height: number;
  /** Usually a `GraphCard`. */
  content: ReactNode;
  highlighted?: boolean;
  dimmed?: boolean;
}

export interface GraphEdge {
  source: string;
  target: string;
  label?: ReactNode;
  /** The room for the label, which for text is worked out. */
  labelWidth?: number;
  /** Where it meets each node, from the top or left corner. By default, in the middle. */
  sourceOffset?: number;
  targetOffset?: number;
  dashed?: boolean;
  width?: number;
  highlighted?: boolean;
  dimmed?: boolean;
}

export interface GraphProps {
  label: string;
  nodes: readonly GraphNode[];
  edges: readonly GraphEdge[];
  direction?: Direction;
  selected?: string | null;
  /** A click or Enter. Null for the background or Escape. */
  onSelect?: (id: string | null) => void;
  /** A double click, or Enter on the selected node. */
  onOpen?: (id: string) => void;
  /** The view is fitted anew when this changes. By default, when the nodes are others. */
  fitKey?: string;
  /** The node to keep in view if not all fit. By default the selected one, or else the first. */
  focus?: string;
  /** For a graph within a page: all of it is shown, however small, and the wheel scrolls the page. */
  isInset?: boolean;
}

type BoxNode = Node<{ content: ReactNode }>;
type RouteEdge = Edge<{ edge: GraphEdge; path: string; arrow: string; middle: Point }>;

function BoxView({ data }: NodeProps<BoxNode>) {
  // React Flow draws no edge without handles, though these edges bring their own paths.
  return (
    <>
      <Handle type="target" position={Position.Left} isConnectable={false} className={css.unseen} />
      {data.content}
      <Handle type="source" position={Position.Right} isConnectable={false} className={css.unseen} />
    </>
  );
}

function RouteView({ data }: EdgeProps<RouteEdge>) {
  if (!data) return null;
  const { edge, path, arrow, middle } = data;
  const state = cx(edge.highlighted && css.highlighted, edge.dimmed && css.dimmed);
  return (
    <g className={cx(css.route, state)}>
      <path
        d={path}
        fill="none"
        strokeWidth={edge.width ?? (edge.highlighted ? 1.75 : 1.25)}
        strokeDasharray={edge.dashed ? "4 4" : undefined}
      />
      <path d={arrow} className={css.arrow} />
      {edge.label != null && (
        <EdgeLabelRenderer>
          <div
            className={cx(css.label, state, "nopan")}
            style={{ left: middle.x, top: middle.y, maxWidth: edge.labelWidth }}
          >
            {edge.label}
          </div>
        </EdgeLabelRenderer>
      )}
    </g>
  );
}

const NODE_TYPES = { box: BoxView };
const EDGE_TYPES = { route: RouteView };
const ARROW = 6;

function labelWidthOf({ label, labelWidth }: GraphEdge): number | undefined {
  return (
    labelWidth ??
    (label == null ? undefined : typeof label === "string" ? Math.min(180, 18 + label.length * 7) : 120)
  );
}

/** Where an edge meets the side of a box that faces `toward`, and the sign of the way out from there. */
function port(box: Box, toward: Point, direction: Direction, offset?: number): [Point, Point] {
  if (direction === "right") {
    const isAhead = toward.x > box.x + box.width / 2;
    return [
      { x: box.x + (isAhead ? box.width : 0), y: box.y + (offset ?? box.height / 2) },
      { x: isAhead ? 1 : -1, y: 0 },
    ];
  }
  const isBelow = toward.y > box.y + box.height / 2;
  return [
    { x: box.x + (offset ?? box.width / 2), y: box.y + (isBelow ? box.height : 0) },
    { x: 0, y: isBelow ? 1 : -1 },
  ];
}

function routed(edge: GraphEdge, layout: Layout, direction: Direction): RouteEdge["data"] {
  const [from, to, route] = [
    layout.boxes.get(edge.source),
    layout.boxes.get(edge.target),
    layout.routes.get(pairOf(edge)),
  ];
  if (!from || !to || !route) return undefined;
  const [start] = port(from, route.through[0] ?? to, direction, edge.sourceOffset);
  const [tip, out] = port(to, route.through.at(-1) ?? from, direction, edge.targetOffset);
  const end = { x: tip.x + out.x * ARROW, y: tip.y + out.y * ARROW };
  const half = ARROW / 2 + (edge.width ?? 1) / 2;
  const [dx, dy] = [out.y * half, out.x * half];
  // Between neighbouring layers, one bend looks better than two.
  const isShort = route.through.length === 1;
  // The layout knows only the boxes' middles. A label follows the ends that lie elsewhere.
  const rise = (start.y - from.y - from.height / 2 + tip.y - to.y - to.height / 2) / 2;
  const middle = { ...route.middle, y: route.middle.y + (isShort && direction === "right" ? rise : 0) };
  const through = !isShort ? route.through : edge.label == null ? [] : [middle];
  return {
    edge: { ...edge, labelWidth: labelWidthOf(edge) },
    path: curve([start, ...through, end], direction),
    arrow: `M${tip.x},${tip.y}L${end.x + dx},${end.y + dy}L${end.x - dx},${end.y - dy}Z`,
    middle,
  };
}

function Drawing({
  label,
  nodes,
  edges,
  direction = "right",
  selected,
  onSelect,
  onOpen,
  fitKey,
  focus,
  isInset = false,
}: GraphProps) {
  const shape = JSON.stringify([
    nodes.map(({ id, width, height }) => ({ id, width, height })),
    edges.map((edge) => ({ source: edge.source, target: edge.target, labelWidth: labelWidthOf(edge) })),
    direction,
  ]);
  const layout = useMemo(() => layOut(...(JSON.parse(shape) as Parameters<typeof layOut>)), [shape]);
  const frame = useRef<HTMLDivElement>(null);
  const camera = useCamera(
    frame,
    layout,
    fitKey ?? JSON.stringify(nodes.map(({ id }) => id)),
    focus ?? selected ?? nodes[0]?.id,
    isInset ? 0 : LEAST_ZOOM,
  );

  const boxes = useMemo(
    () =>
      nodes.map(({ id, label, width, height, content, highlighted, dimmed }): BoxNode => {
        const { x = 0, y = 0 } = layout.boxes.get(id) ?? {};
        return {
          id,
          type: "box",
          position: { x, y },
          width,
          height,
          measured: { width, height },
          data: { content },
          selected: id === selected,
          ariaLabel: label,
          className: cx(highlighted && css.highlighted, dimmed && css.dimmed),
          domAttributes: { "aria-roledescription": t.node, "aria-current": id === selected || undefined },
        };
      }),
    [nodes, layout, selected],
  );
  const routes = useMemo(
    () =>
      edges
        .map((edge, place): RouteEdge => ({
          id: `${place} ${pairOf(edge)}`,
          type: "route",
          source: edge.source,
          target: edge.target,
          data: routed(edge, layout, direction),
          domAttributes: { "aria-hidden": true },
        }))
        .filter(({ data }) => data)
        .sort((a, b) => Number(a.data?.edge.highlighted ?? 0) - Number(b.data?.edge.highlighted ?? 0)),
    [edges, layout, direction],
  );

  const nodeOf = ({ target }: SyntheticEvent) =>
    (target as Element).closest<HTMLElement>(".react-flow__node");
  const isControl = ({ target }: SyntheticEvent) => (target as Element).closest("a, button, input") !== null;
  const press = (event: KeyboardEvent) => {
    const id = nodeOf(event)?.dataset.id;
    if (event.key === "Escape") onSelect?.(null);
    if (id === undefined || isControl(event)) return;
    const next = nearest(layout.boxes, id, event.key);
    if (next !== undefined)
      frame.current
        ?.querySelector<HTMLElement>(`.react-flow__node[data-id="${CSS.escape(next)}"]`)
        ?.focus({ preventScroll: true });
    else if (event.key === "Enter" && onOpen && (id === selected || !onSelect)) onOpen(id);
    else if (event.key === "Enter" || event.key === " ") onSelect?.(id);
    else return;
    event.preventDefault();
  };

  return (
    <div ref={frame} className={css.frame} onClickCapture={(event) => camera.hold(nodeOf(event)?.dataset.id)}>
      <Flow<BoxNode, RouteEdge>
        label={label}
        nodes={boxes}
        edges={routes}
        nodeTypes={NODE_TYPES}
        edgeTypes={EDGE_TYPES}
        nodesDraggable={false}
        nodesConnectable={false}
        edgesFocusable={false}
        elementsSelectable={false}
        zIndexMode="manual"
        zoomOnScroll={!isInset}
        preventScrolling={!isInset}
        onNodeClick={(event, { id }) => isControl(event) || onSelect?.(id)}
        onNodeDoubleClick={(event, { id }) => isControl(event) || onOpen?.(id)}
        onPaneClick={() => onSelect?.(null)}
        onMoveEnd={(event) => event && camera.release()}
        onKeyDown={press}
      />
    </div>
  );
}

/** A graph that lays itself out, to look at and choose from. It fills its parent, which needs a height. */
export function Graph(props: GraphProps) {
  return (
    <ReactFlowProvider>
      <Drawing {...props} />
    </ReactFlowProvider>
  );
}
