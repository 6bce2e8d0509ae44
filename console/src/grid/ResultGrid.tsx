import { ArrowDown, ArrowUp } from "lucide-react";
import {
  type KeyboardEvent,
  type MouseEvent,
  type PointerEvent,
  useId,
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
} from "react";
import { copyText, cx, toast } from "../ui";
import { CellViewer } from "./CellViewer";
import { type GridData, type Sort, sortedRows } from "./data";
import { field, tabSeparated } from "./export";
import css from "./Grid.module.css";
import {
  between,
  type Cell,
  fittingWidth,
  gutterWidth,
  HEAD_HEIGHT,
  LEAST_WIDTH,
  moved,
  ROW_HEIGHT,
} from "./layout";
import { t } from "./messages";

export interface ResultGridProps {
  label: string;
  data: GridData;
  /** For readers who have no use for them. */
  hidesTypes?: boolean;
}

const SPARE_ROWS = 6;
const SPARE_PIXELS = 200;
/** Of a cell's text. The viewer has the rest. */
const SHOWN_CHARACTERS = 400;
const MOST_COPIED = 1_000_000;
const WIDTH_STEP = 24;
const FIRST: Cell = { row: 0, column: 0 };

/** Fills its parent, and draws only the cells in view. */
export function ResultGrid(props: ResultGridProps) {
  // Sizes, order and selection outlive more rows of the same columns, and no other change.
  return <Cells key={JSON.stringify(props.data.columns.map(({ name, type }) => [name, type]))} {...props} />;
}

function useViewport() {
  const ref = useRef<HTMLDivElement>(null);
  const [view, setView] = useState({ top: 0, left: 0, width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current;
    if (!element) return;
    const measure = () => {
      // A parent with no height of its own would otherwise have every row drawn.
      const height = Math.min(element.clientHeight, screen.height * 4);
      setView({ top: element.scrollTop, left: element.scrollLeft, width: element.clientWidth, height });
    };
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    element.addEventListener("scroll", measure, { passive: true });
    measure();
    return () => {
      observer.disconnect();
      element.removeEventListener("scroll", measure);
    };
  }, []);
  return [ref, view] as const;
}

function CellText({ text }: { text: string | null }) {
  if (!text) return <span className={css.absent}>{text === null ? "NULL" : t.emptyText}</span>;
  return text.slice(0, SHOWN_CHARACTERS).replace(/\r?\n/g, "↵");
}

function cellAt(target: EventTarget): Cell | undefined {
  const { row, column } = (target as Element).closest<HTMLElement>("[data-column]")?.dataset ?? {};
  return column === undefined ? undefined : { row: Number(row), column: Number(column) };
}

function Cells({ label, data, hidesTypes }: ResultGridProps) {
  const { columns, rowCount } = data;
  const id = useId();
  const [scroller, view] = useViewport();
  const [sort, setSort] = useState<Sort>();
  const [resized, setResized] = useState<Record<number, number>>({});
  const [selection, setSelection] = useState<{ anchor: Cell; active: Cell }>();
  const [viewed, setViewed] = useState<Cell>();
  const order = useMemo(() => sort && sortedRows(data, sort), [data, sort]);
  const fitting = useMemo(() => columns.map((column) => fittingWidth(column, rowCount)), [columns, rowCount]);

  const gutter = gutterWidth(rowCount);
  const widths = fitting.map((width, column) => resized[column] ?? width);
  let total = gutter;
  const lefts = widths.map((width) => (total += width) - width);
  const last = { row: rowCount - 1, column: columns.length - 1 };
  const clamped = (cell: Cell) => ({ row: Math.min(cell.row, last.row), column: cell.column });
  const [anchor, active] = [clamped(selection?.anchor ?? FIRST), clamped(selection?.active ?? FIRST)];
  const textAt = ({ row, column }: Cell) => columns[column]?.text(order?.[row] ?? row) ?? null;

  const firstRow = Math.max(0, Math.floor(view.top / ROW_HEIGHT) - SPARE_ROWS);
  const lastRow = Math.min(last.row, Math.ceil((view.top + view.height) / ROW_HEIGHT) + SPARE_ROWS);
  const rows = lastRow < firstRow ? [] : between(firstRow, lastRow);
  const shown = columns
    .map((described, column) => ({
      ...described,
      column,
      left: lefts[column] ?? 0,
      width: widths[column] ?? 0,
    }))
    .filter(
      ({ left, width }) =>
        left + width > view.left - SPARE_PIXELS && left < view.left + view.width + SPARE_PIXELS,
    );
  const isDrawn =
    (active.row < 0 || rows.includes(active.row)) && shown.some(({ column }) => column === active.column);

  const resize = (column: number, width: number) =>
    setResized({ ...resized, [column]: Math.max(LEAST_WIDTH, width) });
  const toggleSort = (column: number) =>
    setSort(
      sort?.column !== column
        ? { column, descending: false }
        : sort.descending
          ? undefined
          : { column, descending: true },
    );

  function reveal({ row, column }: Cell) {
    const [top, left] = [row * ROW_HEIGHT, lefts[column] ?? 0];
    scroller.current?.scrollTo({
      top:
        row < 0 ? undefined : Math.min(top, Math.max(view.top, top + ROW_HEIGHT + HEAD_HEIGHT - view.height)),
      left: Math.min(left - gutter, Math.max(view.left, left + (widths[column] ?? 0) - view.width)),
    });
  }

  async function copy() {
    const count = (Math.abs(anchor.row - active.row) + 1) * (Math.abs(anchor.column - active.column) + 1);
    if (count > MOST_COPIED) return toast.warning(t.tooManyToCopy(MOST_COPIED));
    const cells = between(anchor.row, active.row).map((row) =>
      between(anchor.column, active.column).map((column) =>
        row < 0 ? (columns[column]?.name ?? "") : textAt({ row, column }),
      ),
    );
    const only = count === 1 ? (cells[0]?.[0] ?? "") : undefined;
    if (await copyText(only !== undefined && !only.includes("\n") ? field(only, "\t") : tabSeparated(cells)))
      toast.info(t.copied(count));
  }

  function onKeyDown(event: KeyboardEvent) {
    const { key, shiftKey, altKey } = event;
    const far = event.ctrlKey || event.metaKey;
    const next = moved(active, key, far, Math.floor((view.height - HEAD_HEIGHT) / ROW_HEIGHT), last);
    if (altKey) {
      if (active.row >= 0 || (key !== "ArrowLeft" && key !== "ArrowRight")) return;
      resize(active.column, (widths[active.column] ?? 0) + (key === "ArrowLeft" ? -WIDTH_STEP : WIDTH_STEP));
    } else if (next) {
      setSelection({ anchor: shiftKey ? anchor : next, active: next });
      reveal(next);
    } else if (!far && (key === "Enter" || key === " ")) {
      if (active.row < 0) toggleSort(active.column);
      else setViewed(active);
    } else if (far && key === "a") setSelection({ anchor: last, active: { row: -1, column: 0 } });
    else if (far && key === "c") void copy();
    else return;
    event.preventDefault();
  }

  function onMouse(event: MouseEvent) {
    const cell = cellAt(event.target);
    const isDragging = event.type === "mouseover";
    if (
      !cell ||
      cell.row < 0 ||
      event.buttons !== 1 ||
      (isDragging && document.activeElement !== scroller.current)
    )
      return;
    // A row's number stands for all its cells.
    const [from, to] =
      cell.column < 0
        ? [
            { ...cell, column: last.column },
            { ...cell, column: 0 },
          ]
        : [cell, cell];
    setSelection({ anchor: isDragging || event.shiftKey ? anchor : from, active: to });
  }

  function drag(event: PointerEvent, column: number) {
    const heading = event.currentTarget.parentElement;
    if (heading && event.currentTarget.hasPointerCapture(event.pointerId)) {
      resize(column, Math.round(event.clientX - heading.getBoundingClientRect().left));
    }
  }

  const inRange = (at: number, one: number, other: number) =>
    at >= Math.min(one, other) && at <= Math.max(one, other);
  const attributesOf = (row: number, { column, left, width, kind }: (typeof shown)[number]) => {
    const isActive = row === active.row && column === active.column;
    return {
      id: isActive ? `${id}-active` : undefined,
      "aria-colindex": column + 2,
      "aria-selected":
        selection !== undefined &&
        inRange(row, anchor.row, active.row) &&
        inRange(column, anchor.column, active.column),
      "data-row": row,
      "data-column": column,
      className: cx(css.cell, kind === "number" && css.number, isActive && css.active),
      style: { left, width },
    };
  };
  const viewedColumn = viewed && columns[viewed.column];

  return (
    <div className={css.frame}>
      <div
        ref={scroller}
        role="grid"
        tabIndex={0}
        aria-label={label}
        aria-description={t.keys}
        aria-readonly
        aria-multiselectable
        aria-rowcount={rowCount + 1}
        aria-colcount={columns.length + 1}
        aria-activedescendant={isDrawn ? `${id}-active` : undefined}
        className={css.grid}
        onKeyDown={onKeyDown}
        onMouseDown={onMouse}
        onMouseOver={onMouse}
        onDoubleClick={({ target }) => {
          const cell = cellAt(target);
          if (cell && cell.row >= 0 && cell.column >= 0) setViewed(cell);
        }}
      >
        <div role="row" aria-rowindex={1} className={css.head} style={{ width: total, height: HEAD_HEIGHT }}>
          <div role="columnheader" aria-colindex={1} className={css.gutter} style={{ width: gutter }}>
            <span className="sr-only">{t.rowNumber}</span>
          </div>
          {shown.map((own) => {
            const direction =
              sort?.column !== own.column ? undefined : sort.descending ? "descending" : "ascending";
            return (
              <div
                key={own.column}
                role="columnheader"
                aria-sort={direction}
                {...attributesOf(-1, own)}
                onClick={() => toggleSort(own.column)}
              >
                <span className={css.name}>
                  <span title={own.name}>{own.name}</span>
                  {direction && (direction === "ascending" ? <ArrowUp size={12} /> : <ArrowDown size={12} />)}
                </span>
                {own.type && !hidesTypes && <span className={css.type}>{own.type}</span>}
                <span
                  className={css.resizer}
                  onClick={(event) => event.stopPropagation()}
                  onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
                  onPointerMove={(event) => drag(event, own.column)}
                  onDoubleClick={() => resize(own.column, fittingWidth(own, rowCount, 1200))}
                />
              </div>
            );
          })}
        </div>
        {rowCount > 0 && (
          <div role="rowgroup" className={css.rows} style={{ width: total, height: rowCount * ROW_HEIGHT }}>
            {rows.map((row) => (
              <div
                key={row}
                role="row"
                aria-rowindex={row + 2}
                className={css.row}
                style={{ top: row * ROW_HEIGHT, height: ROW_HEIGHT }}
              >
                <div
                  role="rowheader"
                  aria-colindex={1}
                  data-row={row}
                  data-column={-1}
                  className={css.gutter}
                  style={{ width: gutter }}
                >
                  {row + 1}
                </div>
                {shown.map((own) => (
                  <div key={own.column} role="gridcell" {...attributesOf(row, own)}>
                    <CellText text={textAt({ row, column: own.column })} />
                  </div>
                ))}
              </div>
            ))}
          </div>
        )}
      </div>
      {rowCount === 0 && <p className={css.none}>{t.noRows}</p>}
      {viewed && viewedColumn && (
        <CellViewer
          column={viewedColumn}
          rowNumber={viewed.row + 1}
          text={textAt(viewed)}
          onClose={() => setViewed(undefined)}
        />
      )}
    </div>
  );
}
