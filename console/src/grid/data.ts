import type { ColumnKind, ResultColumn } from "../api";

export type GridColumn = Pick<ResultColumn, "name" | "type" | "kind" | "text" | "json" | "key">;

/** A `Result` is one. Cells are read one by one, so that a large result needs no object for each row. */
export interface GridData {
  columns: readonly GridColumn[];
  rowCount: number;
}

const KINDS: Record<string, ColumnKind> = { number: "number", boolean: "boolean", object: "nested" };

/** Rows that are already in memory, as objects or as arrays in the columns' order. */
export function gridOfRows(
  columns: readonly (string | { name: string; type?: string })[],
  rows: readonly object[],
): GridData {
  const columnOf = (given: (typeof columns)[number], place: number): GridColumn => {
    const { name, type = "" } = typeof given === "string" ? { name: given } : given;
    const value = (row: number) => {
      const cells = rows[row] as Record<string | number, unknown> | undefined;
      return cells?.[Array.isArray(cells) ? place : name] ?? null;
    };
    const first = value(rows.findIndex((_, row) => value(row) !== null)) ?? "";
    const json = (row: number) => JSON.stringify(value(row));
    const text = (row: number) => {
      const cell = value(row);
      return cell === null ? null : typeof cell === "object" ? json(row) : String(cell);
    };
    const key = (row: number) => (typeof value(row) === "number" ? Number(value(row)) : text(row));
    return { name, type, kind: KINDS[typeof first] ?? "text", text, json, key };
  };
  return { columns: columns.map(columnOf), rowCount: rows.length };
}

export interface Sort {
  column: number;
  descending: boolean;
}

/** The rows' numbers in sorted order. Ties keep their order, NaN is the greatest number, and NULL comes last. */
export function sortedRows(data: GridData, { column, descending }: Sort): number[] {
  const keys = Array.from({ length: data.rowCount }, (_, row) => data.columns[column]?.key(row) ?? null);
  const [rows, notNumbers, nulls]: [number[], number[], number[]] = [[], [], []];
  keys.forEach((key, row) => (key === null ? nulls : Number.isNaN(key) ? notNumbers : rows).push(row));
  const sign = descending ? -1 : 1;
  rows.sort((one, other) => {
    const [a, b] = [keys[one] ?? 0, keys[other] ?? 0];
    return a < b ? -sign : a > b ? sign : 0;
  });
  return descending ? notNumbers.concat(rows, nulls) : rows.concat(notNumbers, nulls);
}

/** The columns' names, with a number after each that repeats an earlier one. */
export function distinctNames(columns: readonly { name: string }[]): string[] {
  const given = new Set(columns.map(({ name }) => name));
  const used = new Set<string>();
  return columns.map(({ name }) => {
    let free = name;
    for (let number = 2; used.has(free) || (free !== name && given.has(free)); number++) {
      free = `${name}_${number}`;
    }
    used.add(free);
    return free;
  });
}
