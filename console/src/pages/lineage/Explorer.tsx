import { useNavigate } from "@tanstack/react-router";
import { Columns3 } from "lucide-react";
import { useState } from "react";
import { Graph } from "../../graph";
import { Button, Page, Select, Split, useSearchParam } from "../../ui";
import { drawingOf, idOf, type Listing, nameOf, placeIn, type Scene } from "./drawing";
import { Impact } from "./Impact";
import css from "./lineage.module.css";
import { lineageTarget } from "./look";
import { t } from "./messages";
import { neighbourhood, reach, type Way } from "./network";
import {
  type Column,
  type ColumnEdge,
  type Lake,
  type Trace,
  useColumnEdges,
  useColumns,
  useTrace,
} from "./queries";
import { TableFinder } from "./TableFinder";

const DEPTHS = ["0", "1", "2", "3", "5", "all"];
const FIRST_COLUMNS = 12;
const MOST_OPENED_AT_ONCE = 30;

function pathOf(lake: Lake, table: string, column: string, trace?: Trace): Scene["path"] {
  if (column && !trace) return undefined;
  const edges = column && trace ? [...trace.before, ...trace.after] : [];
  const affected = new Set(
    column ? trace?.affected.map(({ name }) => name) : reach(lake.network, table, "down").keys(),
  );
  const whole = column
    ? new Set(trace?.affected.flatMap(({ name, columns }) => (columns ? [] : [name])))
    : new Set([table, ...affected]);
  const ends = new Set(
    edges.flatMap((edge) => [
      JSON.stringify([edge.source, edge.source_column]),
      JSON.stringify([edge.target, edge.target_column]),
    ]),
  );
  return {
    table,
    column,
    affected,
    sources: new Set(
      column ? trace?.before.map(({ source }) => source) : reach(lake.network, table, "up").keys(),
    ),
    edges,
    hasLink: ({ source }) => whole.has(source),
    hasColumn: (own, name) => ends.has(JSON.stringify([own, name])),
  };
}

function columnsAt(table: string, edges: readonly ColumnEdge[]): string[] {
  const ends = edges.flatMap((edge) => [
    edge.source === table && edge.source_column,
    edge.target === table && edge.target_column,
  ]);
  return [...new Set(ends.flatMap((name) => name || []))];
}

/** An open table lists its first columns and those on the path. Any other lists only those on the path. */
function listingOf(
  own: Column[],
  linked: string[],
  onPath: string[],
  isOpen: boolean,
  most: number,
): Listing {
  const all = isOpen ? [...own] : [];
  for (const name of [...(isOpen ? linked : []), ...onPath]) if (placeIn(all, name) < 0) all.push({ name });
  const wanted = new Set(onPath.map((name) => placeIn(all, name)));
  const columns = all.filter((_, place) => all.length <= most + 1 || place < most || wanted.has(place));
  return { columns, isOpen, rest: all.length - columns.length };
}

export function Explorer({ lake, root }: { lake: Lake; root: string }) {
  const navigate = useNavigate();
  const [[up, setUp], [down, setDown]] = [useSearchParam("up", "2"), useSearchParam("down", "2")];
  const [[at], [column], [openText, setOpenText]] = [
    useSearchParam("at"),
    useSearchParam("column"),
    useSearchParam("open"),
  ];
  const [widened, setWidened] = useState<Record<string, number>>({});
  const [listedWhole, setListedWhole] = useState<string[]>([]);
  const table = lake.network.has(at) ? at : root;
  const trace = useTrace(table, column, lake.relations);
  const path = pathOf(lake, table, column, trace.data);

  const depthOf = (text: string) => (text === "all" ? Infinity : Number(text) || 0);
  const preferred = new Set([table, ...(column && path ? [...path.affected, ...path.sources] : [])]);
  const { shown, overflows } = neighbourhood(lake.network, root, {
    depths: { up: depthOf(up), down: depthOf(down) },
    widened,
    preferred: table === root ? preferred : undefined,
  });
  const opened = openText.split("\n").filter((name) => shown.has(name));
  const setOpened = (names: string[]) => setOpenText(names.join("\n"));
  const columnEdges = useColumnEdges(opened);
  const { columns, isLoading } = useColumns(opened, lake.relations);
  const listings = new Map(
    [...shown].map((name) => {
      const onPath = columnsAt(name, path?.edges ?? []);
      if (column && name === table && !onPath.some((own) => own.toLowerCase() === column.toLowerCase()))
        onPath.push(column);
      const most = listedWhole.includes(name) ? Infinity : FIRST_COLUMNS;
      return [
        name,
        listingOf(
          columns.get(name) ?? [],
          columnsAt(name, columnEdges.data ?? []),
          onPath,
          opened.includes(name),
          most,
        ),
      ];
    }),
  );

  const select = (name: string, own?: string) =>
    void navigate({
      to: ".",
      search: (last: object) => ({ ...last, at: name === root ? undefined : name, column: own }),
      replace: true,
    });
  const { nodes, edges } = drawingOf({
    lake,
    shown,
    overflows,
    listings,
    columnEdges: opened.length > 0 ? columnEdges.data : undefined,
    path,
    onToggle: (name) =>
      setOpened(opened.includes(name) ? opened.filter((own) => own !== name) : [...opened, name]),
    onShowAll: (name) => setListedWhole([...listedWhole, name]),
    onColumn: (name, own) => select(name, name === table && own === column ? undefined : own),
  });
  const choose = (id: string | null) => {
    const name = id === null ? root : nameOf(id);
    if (name !== undefined) return select(name);
    const layer = id?.slice(1) ?? "";
    setWidened({ ...widened, [layer]: (widened[layer] ?? 0) + 1 });
  };
  const centre = (id: string) => {
    const name = nameOf(id);
    if (name !== undefined) void navigate(lineageTarget(name));
  };
  const depthSelect = (way: Way, value: string, onValue: (value: string) => void) => (
    <Select
      aria-label={t.depth[way]}
      value={value}
      onValue={onValue}
      options={DEPTHS.map((own) => ({
        value: own,
        label: (way === "up" ? t.upstream : t.downstream)(own === "all" ? t.all : own),
      }))}
    />
  );

  return (
    <Page
      fill
      title={root}
      crumbs={[{ label: t.lineage, to: "/lineage" }]}
      actions={
        <>
          {depthSelect("up", up, setUp)}
          {depthSelect("down", down, setDown)}
          <Button
            icon={Columns3}
            onClick={() => setOpened(opened.length > 0 ? [] : [...shown].slice(0, MOST_OPENED_AT_ONCE))}
          >
            {opened.length > 0 ? t.hideColumns : t.showColumns}
          </Button>
          <TableFinder lake={lake} />
        </>
      }
    >
      <Split id="lineage.impact" sized="second" initial={340} min={260}>
        <div className={css.canvas} aria-busy={isLoading || columnEdges.isLoading}>
          <Graph
            label={t.graphOf(root)}
            nodes={nodes}
            edges={edges}
            selected={idOf(table)}
            focus={idOf(root)}
            fitKey={`${up} ${down}`}
            onSelect={choose}
            onOpen={centre}
          />
        </div>
        <Impact
          lake={lake}
          table={table}
          column={column}
          isRoot={table === root}
          trace={trace}
          onClearColumn={() => select(table)}
        />
      </Split>
    </Page>
  );
}
