/** From a part of the network to the graph's boxes and arrows. */
import { ChevronDown, ChevronUp, Ellipsis } from "lucide-react";
import { GraphCard, type GraphEdge, type GraphNode } from "../../graph";
import { IconButton } from "../../ui";
import css from "./lineage.module.css";
import { lookOf, Writer, writersOf } from "./look";
import { t } from "./messages";
import { type Link, linksAmong, neighbours, type Overflow } from "./network";
import type { Column, ColumnEdge, Lake } from "./queries";

const [WIDTH, HEAD, ROW, PADDING] = [188, 52, 24, 4];
/** Beyond this many arrows, their labels would only crowd them. */
const MOST_LABELLED = 100;

/** A dataset's id is its name behind a letter, so that no name is taken for an overflow's. */
export const idOf = (name: string) => `d${name}`;
export const nameOf = (id: string) => (id.startsWith("d") ? id.slice(1) : undefined);

/** The columns that a box lists. */
export interface Listing {
  columns: Column[];
  isOpen: boolean;
  /** How many more the table has. */
  rest: number;
}

export interface Scene {
  lake: Lake;
  shown: ReadonlySet<string>;
  overflows?: readonly Overflow[];
  listings?: ReadonlyMap<string, Listing>;
  columnEdges?: readonly ColumnEdge[];
  /** What the selection leads to and comes from. The rest recedes. */
  path?: {
    table: string;
    column: string;
    affected: ReadonlySet<string>;
    sources: ReadonlySet<string>;
    edges: readonly ColumnEdge[];
    hasLink: (link: Link) => boolean;
    hasColumn: (table: string, column: string) => boolean;
  };
  onToggle?: (table: string) => void;
  onShowAll?: (table: string) => void;
  onColumn?: (table: string, column: string) => void;
}

/** The listed column that an edge's end is, or is a field of. */
export function placeIn(columns: readonly Column[], name: string): number {
  const exact = columns.findIndex((own) => own.name === name);
  return exact >= 0 ? exact : columns.findIndex((own) => name.startsWith(`${own.name}.`));
}

function datasetNode(
  { lake, shown, listings, path, onToggle, onShowAll, onColumn }: Scene,
  name: string,
): GraphNode {
  const { icon, tone, title, place, type } = lookOf(lake, name);
  const { columns = [], rest = 0, isOpen = false } = listings?.get(name) ?? {};
  const lines = columns.length + Math.sign(rest);
  const beyond = (["up", "down"] as const).flatMap((way) => {
    const count = neighbours(lake.network, name, way).filter((own) => !shown.has(own)).length;
    return count > 0 ? [(way === "up" ? t.beyondUp : t.beyondDown)(count)] : [];
  });
  const toggle = onToggle && (
    <IconButton
      small
      icon={isOpen ? ChevronUp : ChevronDown}
      label={t.columnsOf(title)}
      aria-expanded={isOpen}
      onClick={() => onToggle(name)}
    />
  );
  return {
    id: idOf(name),
    label: `${type} ${name}`,
    width: WIDTH,
    height: HEAD + (lines > 0 ? lines * ROW + 2 * PADDING : 0),
    highlighted: path?.affected.has(name),
    dimmed: path && name !== path.table && !path.affected.has(name) && !path.sources.has(name),
    content: (
      <GraphCard
        icon={icon}
        tone={tone}
        title={title}
        subtitle={(beyond.length > 1 ? beyond : [...beyond, place || type]).join(" · ")}
        aside={toggle}
      >
        {lines > 0 && (
          <div className={css.columns}>
            {columns.map((column) => (
              <button
                key={column.name}
                type="button"
                title={column.name}
                aria-pressed={path?.table === name && path.column.toLowerCase() === column.name.toLowerCase()}
                data-reached={path?.hasColumn(name, column.name) || undefined}
                onClick={() => onColumn?.(name, column.name)}
              >
                <span>{column.name}</span>
                <code aria-hidden>{column.type?.replace(/[(<].*/, "").toUpperCase()}</code>
              </button>
            ))}
            {rest > 0 && (
              <button type="button" className={css.rest} onClick={() => onShowAll?.(name)}>
                {t.moreColumns(rest)}
              </button>
            )}
          </div>
        )}
      </GraphCard>
    ),
  };
}

function overflowParts({ layer, way, count, from }: Overflow): [GraphNode, GraphEdge[]] {
  const id = `m${layer}`;
  const content = (
    <GraphCard icon={Ellipsis} title={t.more(count)} subtitle={t.showMore} className={css.overflow} />
  );
  const edge = (name: string): GraphEdge =>
    way === "down"
      ? { source: idOf(name), target: id, sourceOffset: HEAD / 2 }
      : { source: id, target: idOf(name), targetOffset: HEAD / 2 };
  return [
    { id, label: `${t.more(count)}. ${t.showMore}`, width: WIDTH, height: HEAD, content },
    from.map((name) => ({ ...edge(name), dashed: true, dimmed: true })),
  ];
}

function columnArrows({ listings, columnEdges = [], path }: Scene): GraphEdge[] {
  const arrows = new Map<string, GraphEdge>();
  const offset = (table: string, column: string | null) => {
    const place = column === null ? -1 : placeIn(listings?.get(table)?.columns ?? [], column);
    return place < 0 ? undefined : HEAD - 1 + PADDING + (place + 0.5) * ROW;
  };
  const add = (edge: ColumnEdge, highlighted: boolean) => {
    const sourceOffset = offset(edge.source, edge.source_column);
    // A column that only chooses rows points at the whole table.
    const targetOffset = edge.target_column === null ? HEAD / 2 : offset(edge.target, edge.target_column);
    if (sourceOffset === undefined || targetOffset === undefined) return;
    const ends = { source: idOf(edge.source), target: idOf(edge.target), sourceOffset, targetOffset };
    const look = {
      highlighted,
      dimmed: !highlighted && Boolean(path?.column),
      dashed: edge.target_column === null,
      width: highlighted ? 1.75 : 1,
    };
    arrows.set(JSON.stringify(ends), { ...ends, ...look });
  };
  columnEdges.forEach((edge) => add(edge, false));
  path?.edges.forEach((edge) => add(edge, true));
  return [...arrows.values()];
}

export function drawingOf(scene: Scene): { nodes: GraphNode[]; edges: GraphEdge[] } {
  const { lake, shown, path } = scene;
  const pairs = linksAmong(lake.network, shown);
  const isNear = (name: string) =>
    !path || name === path.table || path.affected.has(name) || path.sources.has(name);
  const arrows = pairs.map((links): GraphEdge => {
    const [{ source, target }] = links;
    const [writer] = pairs.length <= MOST_LABELLED ? writersOf(links) : [];
    return {
      source: idOf(source),
      target: idOf(target),
      sourceOffset: HEAD / 2,
      targetOffset: HEAD / 2,
      dashed: links.every(({ via }) => via === "manual"),
      highlighted: path?.hasLink(links[0]),
      dimmed: !isNear(source) || !isNear(target),
      label: writer && <Writer link={writer} />,
      labelWidth: writer && Math.min(160, 36 + 6.4 * (writer.job?.length ?? 0)),
    };
  });
  const overflows = scene.overflows?.map(overflowParts) ?? [];
  return {
    nodes: [...[...shown].map((name) => datasetNode(scene, name)), ...overflows.map(([node]) => node)],
    edges: [...arrows, ...overflows.flatMap(([, edges]) => edges), ...columnArrows(scene)],
  };
}
