import { type Batch, type Column as ArrowColumn, tableFromIPC } from "@uwdata/flechette";
import { type ColumnKind, isNull, readerOf, type Value } from "./values";

/** All that a request did, other than its rows. */
export interface Summary {
  has_rows: boolean;
  is_plan?: boolean;
  message?: string;
  rows_affected?: number;
  warnings: string[];
  namespace: string;
  in_transaction: boolean;
}

/** Cells are decoded when they are read, so a large result costs only what is shown. */
export interface ResultColumn {
  name: string;
  /** As SQL spells it. */
  type: string;
  kind: ColumnKind;
  value: (row: number) => Value;
  /** Exact, for showing and exporting. Nested values are JSON. */
  text: (row: number) => string | null;
  /** Exact JSON. */
  json: (row: number) => string;
  /** Orders the rows exactly, with `<`. */
  key: (row: number) => bigint | number | string | null;
}

export interface Result {
  columns: ResultColumn[];
  rowCount: number;
  /** There were more rows than `maxRows`, or more bytes than a page should hold. */
  truncated: boolean;
  /** The size of the rows in memory. */
  bytes: number;
  summary: Summary;
}

function columnOf(name: string, { type, data, offsets }: ArrowColumn<unknown>): ResultColumn {
  const reader = readerOf(type);
  let current = 0;
  const cells =
    <T, None>(read: (batch: Batch<unknown>, index: number) => T, none: None) =>
    (row: number) => {
      // Rows are mostly read near the last one.
      while (row < (offsets[current] ?? -Infinity)) current--;
      while (row >= (offsets[current + 1] ?? Infinity)) current++;
      const [batch, index] = [data[current], row - (offsets[current] ?? 0)];
      return !batch || isNull(batch, index) ? none : read(batch, index);
    };
  return {
    name,
    type: reader.type,
    kind: reader.kind,
    value: cells(reader.value, null),
    text: cells(reader.text, null),
    json: cells(reader.json, "null"),
    key: cells(reader.key, null),
  };
}

export function decodeColumns(bytes: Uint8Array): ResultColumn[] {
  const table = tableFromIPC(bytes, { useBigInt: true, useBigIntTimestamp: true, useDecimalInt: true });
  return table.schema.fields.map(({ name }, place) => columnOf(name, table.getChildAt(place)));
}

/** The rows as objects, whose cells are as `Value` describes. The caller vouches for `Row`. */
export function rowsOf<Row = Record<string, Value>>({ columns, rowCount }: Result): Row[] {
  return Array.from(
    { length: rowCount },
    (_, row) => Object.fromEntries(columns.map(({ name, value }) => [name, value(row)])) as Row,
  );
}
