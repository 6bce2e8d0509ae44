/** Where a grid's cells lie, and where the keys lead. */
import type { GridColumn } from "./data";

export const ROW_HEIGHT = 28;
export const HEAD_HEIGHT = 40;
export const LEAST_WIDTH = 56;
/** Of the cells' monospaced font. */
const CHARACTER = 7.25;
const PADDING = 22;
const MEASURED_ROWS = 100;

/** The headings are row -1. */
export interface Cell {
  row: number;
  column: number;
}

const widthOf = (text: string) =>
  (text.length + (text.match(/[\u2e80-\ud7ff\uff00-\uff60]/g)?.length ?? 0) * 0.7) * CHARACTER;

/** Wide enough for the heading, the first rows and the last, up to `most`. */
export function fittingWidth({ name, type, text }: GridColumn, rowCount: number, most = 360): number {
  let width = Math.max(widthOf(name) + 16, Math.min(type.length, 16) * 6.4, 40);
  const rows = Array.from({ length: Math.min(rowCount, MEASURED_ROWS) }, (_, row) => row);
  for (const row of rowCount > 0 ? [...rows, rowCount - 1] : [])
    width = Math.max(width, widthOf(text(row)?.slice(0, 200) ?? "NULL"));
  return Math.ceil(Math.min(width + PADDING, most));
}

export const gutterWidth = (rowCount: number) =>
  Math.ceil(Math.max(2, String(rowCount).length) * CHARACTER + PADDING);

/** The cell that a key leads to, or none if it is not one for moving. `far` goes to the edge. */
export function moved(
  { row, column }: Cell,
  key: string,
  far: boolean,
  page: number,
  last: Cell,
): Cell | undefined {
  const next = {
    ArrowUp: { row: far ? 0 : row - 1, column },
    ArrowDown: { row: far ? last.row : row + 1, column },
    ArrowLeft: { row, column: far ? 0 : column - 1 },
    ArrowRight: { row, column: far ? last.column : column + 1 },
    PageUp: { row: Math.max(0, row - page), column },
    PageDown: { row: row + page, column },
    Home: { row: far ? 0 : row, column: 0 },
    End: { row: far ? last.row : row, column: last.column },
  }[key];
  return (
    next && {
      row: Math.max(-1, Math.min(next.row, last.row)),
      column: Math.max(0, Math.min(next.column, last.column)),
    }
  );
}

/** The whole numbers from one to the other, in ascending order. */
export function between(one: number, other: number): number[] {
  return Array.from({ length: Math.abs(one - other) + 1 }, (_, at) => Math.min(one, other) + at);
}
