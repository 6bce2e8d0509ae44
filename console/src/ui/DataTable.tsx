import { useNavigate } from "@tanstack/react-router";
import { useVirtualizer } from "@tanstack/react-virtual";
import { ArrowDown, ArrowUp, SearchX } from "lucide-react";
import { type CSSProperties, type MouseEvent, type ReactNode, useMemo, useRef, useState } from "react";
import { locale, NONE } from "../i18n";
import type { Target } from "./address";
import { cx } from "./classes";
import css from "./DataTable.module.css";
import { SearchInput } from "./Field";
import { t } from "./messages";
import { Empty } from "./States";

type Sortable = string | number | boolean | null | undefined;

export interface Column<Row> {
  /** Unique in its table. */
  header: string;
  /** What the column is sorted and filtered by, and without a `cell` what it shows. */
  value?: (row: Row) => Sortable;
  cell?: (row: Row) => ReactNode;
  /** Right for numbers. */
  align?: "right";
  width?: number | string;
  /** Takes the width that is left, and cuts its text to fit. */
  grow?: boolean;
  /** Its text takes several lines. */
  wrap?: boolean;
  /** Only screen readers get the header, as for a column of buttons. */
  hideHeader?: boolean;
}

export interface Sorting {
  header: string;
  descending?: boolean;
}

export interface DataTableProps<Row> {
  label: string;
  rows: readonly Row[];
  /** Those that are false are left out. */
  columns: readonly (Column<Row> | false)[];
  rowKey?: (row: Row) => string | number;
  initialSort?: Sorting;
  /** Where a click on the row leads. For the keyboard, a cell holds the same link. */
  rowLink?: (row: Row) => Target;
  /** Also called for Enter on the row. */
  onRowClick?: (row: Row) => void;
  selected?: (row: Row) => boolean;
  /** Adds a box that filters by the columns' values. A string is its label. */
  filter?: boolean | string;
  /** Beside that box. */
  toolbar?: ReactNode;
  empty?: ReactNode;
  maxHeight?: number | string;
  /** Takes its parent's free height, and scrolls inside it. */
  fill?: boolean;
}

/** From this many rows, only those in view are drawn. */
const VIRTUAL_FROM = 150;
const ROW_HEIGHT = 38;
const collator = new Intl.Collator(locale, { numeric: true });

function sorted<Row>(rows: readonly Row[], value: (row: Row) => Sortable, descending = false): Row[] {
  const order = (a: Sortable, b: Sortable) => {
    if (a == null || b == null) return Number(a == null) - Number(b == null);
    const ascending =
      typeof a === "string" || typeof b === "string"
        ? collator.compare(String(a), String(b))
        : Number(a) - Number(b);
    return descending ? -ascending : ascending;
  };
  return rows
    .map((row) => ({ row, key: value(row) }))
    .sort((a, b) => order(a.key, b.key))
    .map(({ row }) => row);
}

/** A list of things, with a border of its own unless it is in a flush `Card`. A query's result goes in a grid. */
export function DataTable<Row>(props: DataTableProps<Row>) {
  const { label, rows, columns: given, rowKey, rowLink, onRowClick, selected, filter, toolbar, fill } = props;
  const [sorting, setSorting] = useState(props.initialSort);
  const [sought, setSought] = useState("");
  const columns = useMemo(() => given.filter((column) => column !== false), [given]);
  const shown = useMemo(() => {
    const text = sought.trim().toLowerCase();
    const holds = (cell: Sortable) => typeof cell === "string" && cell.toLowerCase().includes(text);
    const kept = text ? rows.filter((row) => columns.some(({ value }) => holds(value?.(row)))) : rows;
    const by = columns.find(({ header }) => header === sorting?.header)?.value;
    return by ? sorted(kept, by, sorting?.descending) : kept;
  }, [rows, columns, sought, sorting]);

  const navigate = useNavigate();
  const open = onRowClick ?? (rowLink && ((row: Row) => void navigate(rowLink(row))));
  const clicked = ({ target, currentTarget }: MouseEvent, row: Row) => {
    const own =
      currentTarget.contains(target as Node) &&
      !(target as Element).closest("a, button, input, select, label, [popover]");
    if (own && !getSelection()?.toString()) open?.(row);
  };

  const virtual = rows.length >= VIRTUAL_FROM;
  return (
    <div className={cx(css.frame, fill && css.fill)} style={{ "--columns": columns.length } as CSSProperties}>
      {(filter || toolbar) && (
        <div className={css.toolbar}>
          {filter && (
            <SearchInput label={filter === true ? t.filter : filter} value={sought} onValue={setSought} />
          )}
          {toolbar}
          {sought && (
            <span role="status" className={css.none}>
              {t.shown(shown.length, rows.length)}
            </span>
          )}
        </div>
      )}
      {shown.length === 0 ? (
        rows.length ? (
          <Empty compact icon={SearchX} title={t.noMatch} />
        ) : (
          (props.empty ?? <Empty compact />)
        )
      ) : (
        <Rows
          label={label}
          count={shown.length}
          virtual={virtual}
          maxHeight={props.maxHeight ?? (virtual && !fill ? "70vh" : undefined)}
          head={columns.map((column) => (
            <Header
              key={column.header}
              column={column}
              columns={columns}
              virtual={virtual}
              sorting={sorting}
              onSort={setSorting}
            />
          ))}
          row={(index, measure) => {
            const row = shown[index] as Row;
            return (
              <tr
                key={rowKey?.(row) ?? index}
                ref={measure}
                data-index={index}
                aria-rowindex={index + 2}
                aria-current={selected?.(row) || undefined}
                className={open && css.opens}
                tabIndex={onRowClick && 0}
                onClick={open && ((event) => clicked(event, row))}
                onKeyDown={(event) =>
                  event.key === "Enter" && event.target === event.currentTarget && open?.(row)
                }
              >
                {columns.map((column) => (
                  <Cell key={column.header} column={column} row={row} />
                ))}
              </tr>
            );
          }}
        />
      )}
    </div>
  );
}

interface RowsProps {
  label: string;
  count: number;
  virtual: boolean;
  maxHeight?: number | string;
  head: ReactNode;
  row: (index: number, measure?: (element: Element | null) => void) => ReactNode;
}

/** Apart from `DataTable`, so that scrolling sorts and filters nothing. */
function Rows({ label, count, virtual, maxHeight, head, row }: RowsProps) {
  const scroller = useRef<HTMLDivElement>(null);
  const view = useVirtualizer({
    enabled: virtual,
    count,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 12,
  });
  const items = view.getVirtualItems();
  const gap = (height: number) => height > 0 && <tr aria-hidden style={{ height }} />;
  return (
    <div ref={scroller} className={css.scroller} style={{ maxHeight }} tabIndex={0}>
      <table aria-label={label} aria-rowcount={count + 1} className={cx(css.table, virtual && css.fixed)}>
        <thead>
          <tr>{head}</tr>
        </thead>
        {virtual ? (
          <tbody>
            {gap(items[0]?.start ?? 0)}
            {items.map(({ index }) => row(index, view.measureElement))}
            {gap(view.getTotalSize() - (items.at(-1)?.end ?? 0))}
          </tbody>
        ) : (
          <tbody>{Array.from({ length: count }, (_, index) => row(index))}</tbody>
        )}
      </table>
    </div>
  );
}

interface HeaderProps<Row> {
  column: Column<Row>;
  columns: Column<Row>[];
  virtual: boolean;
  sorting?: Sorting;
  onSort: (sorting: Sorting) => void;
}

function Header<Row>({ column, columns, virtual, sorting, onSort }: HeaderProps<Row>) {
  const { header, align, grow, hideHeader } = column;
  const own = sorting?.header === header ? sorting : undefined;
  const growing = columns.filter((other) => other.grow).length;
  // Columns that are drawn a screen at a time cannot take their width from their content.
  const fixed = !grow && growing ? `${Math.min(14, 70 / (columns.length - growing))}%` : undefined;
  const width = column.width ?? (virtual ? fixed : grow ? `${100 / growing}%` : undefined);
  // A width in pixels is meant with the least padding.
  const pixels = typeof width === "number" ? `calc(${width - 24}px + 2 * var(--cell-padding))` : undefined;
  const Arrow = own?.descending ? ArrowDown : ArrowUp;
  return (
    <th
      scope="col"
      className={align && css.right}
      style={{ width: pixels ?? width, minWidth: pixels }}
      aria-sort={own && (own.descending ? "descending" : "ascending")}
    >
      {hideHeader ? (
        <span className="sr-only">{header}</span>
      ) : !column.value ? (
        header
      ) : (
        <button
          type="button"
          onClick={() => onSort({ header, descending: own ? !own.descending : align === "right" })}
        >
          {header}
          {own && <Arrow size={12} />}
        </button>
      )}
    </th>
  );
}

function Cell<Row>({ column: { cell, value, align, grow, wrap }, row }: { column: Column<Row>; row: Row }) {
  const content = cell ? cell(row) : value?.(row)?.toString();
  return (
    <td className={cx(align && css.right, grow && css.grow, wrap && css.wrap)} data-tip-cut>
      {content ?? <span className={css.none}>{NONE}</span>}
    </td>
  );
}
