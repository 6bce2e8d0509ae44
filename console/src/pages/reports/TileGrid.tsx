import { useNavigate } from "@tanstack/react-router";
import { ArrowLeft, ArrowRight, GripVertical, Pencil, SquareTerminal, Trash2 } from "lucide-react";
import { type KeyboardEvent, type PointerEvent, type ReactNode, useRef, useState } from "react";
import { ExportMenu } from "../../grid";
import { words } from "../../i18n";
import { confirm, cx, IconButton, Menu } from "../../ui";
import { t as sqlTexts } from "../sql/messages";
import { type Parameter, parametersOf } from "../sql/parameters";
import { addTab, tabTarget } from "../sql/tabs";
import { t } from "./messages";
import { Prose } from "./Prose";
import { HEIGHTS, type Report, type Tile, WIDTHS, within, withTile, withTileAt } from "./report";
import css from "./Reports.module.css";
import { TileBody } from "./TileBody";
import { useTileQuery } from "./tileQuery";

export interface TileGridProps {
  report: Report;
  /** With the values that the viewer has set. */
  parameters: Parameter[];
  /** Makes the tiles movable and editable. */
  editing?: { onChange: (report: Report) => void; onEdit: (tile: Tile) => void };
}

const GAP = 16;
const KEY_STEPS: Record<string, [number, number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

function QueryTile({
  tile,
  parameters,
  grip,
  tools,
}: {
  tile: Tile;
  parameters: Parameter[];
  grip?: ReactNode;
  tools?: ReactNode;
}) {
  const { parts, ...state } = useTileQuery(tile, parameters);
  const navigate = useNavigate();
  const { title, sql, namespace, chart } = tile;
  const open = () =>
    navigate(
      tabTarget(
        addTab({
          title: title || t.untitled,
          sql,
          namespace,
          chart,
          parameters: parametersOf(sql, parameters),
        }),
      ),
    );
  return (
    <>
      <div className={css.head}>
        {grip}
        <h2 title={title}>{title || t.untitled}</h2>
        {tools ?? (
          <div className={css.onHover}>
            <IconButton small icon={SquareTerminal} label={t.openInEditor} onClick={() => void open()} />
            {state.query.isSuccess && !state.wrong && (
              <ExportMenu iconOnly name={title || t.untitled} parts={parts} />
            )}
          </div>
        )}
      </div>
      <TileBody tile={tile} {...state} />
    </>
  );
}

function Resizer({ tile, onResize }: { tile: Tile; onResize: (tile: Tile) => void }) {
  // Measured when the drag begins, as a tile that grows may move to another row.
  const start = useRef({ x: 0, y: 0, column: 1, row: 1, tile });
  const resize = (width: number, height: number) => {
    const next = { ...tile, width: within(width, WIDTHS), height: within(height, HEIGHTS) };
    if (next.width !== tile.width || next.height !== tile.height) onResize(next);
  };
  const begin = ({ currentTarget, pointerId, clientX, clientY }: PointerEvent) => {
    const { width = 0, height = 0 } = currentTarget.parentElement?.getBoundingClientRect() ?? {};
    start.current = {
      x: clientX,
      y: clientY,
      column: (width + GAP) / tile.width,
      row: (height + GAP) / tile.height,
      tile,
    };
    currentTarget.setPointerCapture(pointerId);
  };
  const drag = ({ currentTarget, pointerId, clientX, clientY }: PointerEvent) => {
    const { x, y, column, row, tile: was } = start.current;
    if (currentTarget.hasPointerCapture(pointerId))
      resize(was.width + (clientX - x) / column, was.height + (clientY - y) / row);
  };
  const step = (event: KeyboardEvent) => {
    const [across, down] = KEY_STEPS[event.key] ?? [];
    if (across === undefined || down === undefined) return;
    event.preventDefault();
    resize(tile.width + across, tile.height + down);
  };
  return (
    <button
      type="button"
      aria-label={t.resize(tile.title || t.text)}
      className={css.resizer}
      onPointerDown={begin}
      onPointerMove={drag}
      onKeyDown={step}
    />
  );
}

export function TileGrid({ report, parameters, editing }: TileGridProps) {
  const [drag, setDrag] = useState<{ id: string; over?: number }>();

  async function remove(tile: Tile) {
    if (
      await confirm({
        title: t.askRemove(tile.title || t.untitled),
        message: t.removes,
        action: words.remove,
      })
    ) {
      editing?.onChange({ ...report, tiles: report.tiles.filter(({ id }) => id !== tile.id) });
    }
  }

  return (
    <div className={cx(css.grid, editing && css.editing)}>
      {report.tiles.map((tile, place) => {
        const { id, kind, title, width, height } = tile;
        const moveTo = (next: number) => editing?.onChange(withTileAt(report, id, next));
        const grip = editing && (
          <span
            draggable
            data-tip={t.drag}
            className={css.grip}
            onDragStart={({ dataTransfer, currentTarget }) => {
              dataTransfer.setData("text/plain", title);
              dataTransfer.setDragImage(currentTarget.closest("section") ?? currentTarget, 20, 20);
              setDrag({ id });
            }}
            onDragEnd={() => setDrag(undefined)}
          >
            <GripVertical size={15} />
          </span>
        );
        const tools = editing && (
          <>
            <IconButton small icon={Pencil} label={t.editTile} onClick={() => editing.onEdit(tile)} />
            <Menu
              small
              label={sqlTexts.actionsFor(title || t.text)}
              items={[
                {
                  label: t.earlier,
                  icon: ArrowLeft,
                  disabled: place === 0,
                  onSelect: () => moveTo(place - 1),
                },
                {
                  label: t.later,
                  icon: ArrowRight,
                  disabled: place === report.tiles.length - 1,
                  onSelect: () => moveTo(place + 1),
                },
                {
                  label: words.remove,
                  icon: Trash2,
                  danger: true,
                  divided: true,
                  onSelect: () => void remove(tile),
                },
              ]}
            />
          </>
        );
        return (
          <section
            key={id}
            aria-label={kind === "text" ? undefined : title || undefined}
            className={cx(
              css.tile,
              kind === "text" && css.text,
              drag?.over === place && drag.id !== id && css.target,
            )}
            style={{ gridColumn: `span ${width}`, gridRow: `span ${height}` }}
            onDragOver={(event) => {
              if (!drag) return;
              event.preventDefault();
              if (drag.over !== place) setDrag({ ...drag, over: place });
            }}
            onDrop={(event) => {
              event.preventDefault();
              if (drag) editing?.onChange(withTileAt(report, drag.id, place));
              setDrag(undefined);
            }}
          >
            {kind === "text" ? (
              <>
                {grip}
                <Prose text={tile.text} />
                {tools}
              </>
            ) : (
              <QueryTile tile={tile} parameters={parameters} grip={grip} tools={tools} />
            )}
            {editing && (
              <Resizer tile={tile} onResize={(resized) => editing.onChange(withTile(report, resized))} />
            )}
          </section>
        );
      })}
    </div>
  );
}
