import { type Batch, type DataType, type Field, IntervalUnit, Precision, Type } from "@uwdata/flechette";
import { dateText, durationText, intervalText, nanoseconds, timestampText, timeText } from "./temporal";

/**
 * A cell for a page's own use. Numbers and decimals are numbers, but an integer beyond 2^53 is its digits as
 * a string. A timestamp is milliseconds since 1970. Dates, times, intervals and bytes are their text.
 * Structs and maps are objects.
 */
export type Value = null | boolean | number | string | Value[] | { [key: string]: Value };

export type ColumnKind =
  "number" | "text" | "boolean" | "date" | "time" | "timestamp" | "interval" | "binary" | "nested";

type Cells = Batch<unknown>;
type Read<T> = (batch: Cells, index: number) => T;

/** How to read the cells of one Arrow type that are not null. */
export interface Reader {
  type: string;
  kind: ColumnKind;
  value: Read<Value>;
  /** Exact: every digit of a decimal, a 64-bit integer and a timestamp. */
  text: Read<string>;
  json: Read<string>;
  /** Orders cells exactly, with `<`. */
  key: Read<bigint | number | string>;
}

export function isNull(batch: Cells, index: number): boolean {
  return batch.type.typeId === Type.Null || (batch.nullCount > 0 && !batch.isValid(index));
}

function flat<Raw>(
  type: string,
  kind: ColumnKind,
  text: (raw: Raw) => string,
  value: (raw: Raw) => Value = text,
  raw: Read<Raw> = (batch, index) => batch.value(index) as Raw,
): Reader {
  const bare = (shown: string) => kind === "boolean" || (kind === "number" && /\d$/.test(shown));
  return {
    type,
    kind,
    value: (batch, index) => value(raw(batch, index)),
    text: (batch, index) => text(raw(batch, index)),
    json(batch, index) {
      const shown = text(raw(batch, index));
      return bare(shown) ? shown : JSON.stringify(shown);
    },
    key(batch, index) {
      const cell = raw(batch, index);
      return typeof cell === "bigint" || typeof cell === "number" ? cell : text(cell);
    },
  };
}

function integerValue(raw: bigint | number): number | string {
  return Number.isSafeInteger(Number(raw)) ? Number(raw) : String(raw);
}

function decimalText(unscaled: bigint, scale: number): string {
  if (scale <= 0) return String(unscaled * 10n ** BigInt(-scale));
  const digits = String(unscaled < 0 ? -unscaled : unscaled).padStart(scale + 1, "0");
  return `${unscaled < 0 ? "-" : ""}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
}

/** The shortest decimal that is the same 4-byte float: 0.1, not 0.10000000149011612. */
function shortFloat(raw: number): number {
  for (let digits = 1; digits <= 9; digits++) {
    const short = Number(raw.toPrecision(digits));
    if (Math.fround(short) === raw) return short;
  }
  return raw;
}

const HEX = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));

function interval(unit: number): Reader {
  const parts: Read<[number, number, bigint]> = (batch, index) => {
    const { buffer, byteOffset } = batch.values;
    const view = new DataView(buffer, byteOffset + (index << (2 + unit)));
    const first = view.getInt32(0, true);
    if (unit === IntervalUnit.YEAR_MONTH) return [first, 0, 0n];
    const second = view.getInt32(4, true);
    if (unit === IntervalUnit.DAY_TIME) return [0, first, nanoseconds(second, 1)];
    return [first, second, view.getBigInt64(8, true)];
  };
  return {
    ...flat("INTERVAL", "interval", (raw) => intervalText(...raw), undefined, parts),
    key(batch, index) {
      const [months, days, nanos] = parts(batch, index);
      return nanoseconds((months * 30 + days) * 86_400, 0) + nanos;
    },
  };
}

/** Reads the cells, null or not, of a nested type's child. */
function child(field: Field, place: number) {
  const reader = readerOf(field.type);
  const orElse =
    <T>(read: Read<T>, none: T): Read<T> =>
    (parent, index) => {
      const batch = parent.children[place] as Cells;
      return isNull(batch, index) ? none : read(batch, index);
    };
  return {
    name: field.name,
    type: reader.type,
    value: orElse(reader.value, null),
    text: orElse(reader.text, "null"),
    json: orElse(reader.json, "null"),
  };
}

function nested(type: string, value: Read<Value>, json: Read<string>): Reader {
  return { type, kind: "nested", value, json, text: json, key: json };
}

/** Reads each item of a list or a map from its child. */
function items<T>(batch: Cells, index: number, read: (item: number) => T): T[] {
  const { type, offsets, sizes } = batch;
  const stride = type.typeId === Type.FixedSizeList ? type.stride : undefined;
  const start = stride === undefined ? Number(offsets[index]) : index * stride;
  const length = stride ?? (sizes ? Number(sizes[index]) : Number(offsets[index + 1]) - start);
  return Array.from({ length }, (_, offset) => read(start + offset));
}

function list(field: Field): Reader {
  const item = child(field, 0);
  return nested(
    `ARRAY<${item.type}>`,
    (batch, index) => items(batch, index, (at) => item.value(batch, at)),
    (batch, index) => `[${items(batch, index, (at) => item.json(batch, at)).join(",")}]`,
  );
}

function map(entry: Field): Reader {
  const [keyField, valueField] = (entry.type as { children: Field[] }).children as [Field, Field];
  const [key, value] = [child(keyField, 0), child(valueField, 1)];
  const entries = <T>(batch: Cells, index: number, read: Read<T>) => {
    const pairs = batch.children[0] as Cells;
    return items(batch, index, (at) => [key.text(pairs, at), read(pairs, at)] as const);
  };
  return nested(
    `MAP<${key.type}, ${value.type}>`,
    (batch, index) => Object.fromEntries(entries(batch, index, value.value)),
    (batch, index) => objectJson(entries(batch, index, value.json)),
  );
}

function struct(fields: Field[]): Reader {
  const children = fields.map(child);
  return nested(
    `STRUCT<${children.map(({ name, type }) => `${name}: ${type}`).join(", ")}>`,
    (batch, index) => Object.fromEntries(children.map(({ name, value }) => [name, value(batch, index)])),
    (batch, index) => objectJson(children.map(({ name, json }) => [name, json(batch, index)])),
  );
}

function objectJson(entries: (readonly [string, string])[]): string {
  return `{${entries.map(([name, json]) => `${JSON.stringify(name)}:${json}`).join(",")}}`;
}

/** For batches that were decoded with integers, decimals and timestamps as they are stored. */
export function readerOf(type: DataType): Reader {
  switch (type.typeId) {
    case Type.Bool:
      return flat<boolean>("BOOLEAN", "boolean", String, (raw) => raw);
    case Type.Int: {
      const name = { 8: "TINYINT", 16: "SMALLINT", 32: "INT", 64: "BIGINT" }[type.bitWidth];
      return flat<bigint | number>(name, "number", String, integerValue);
    }
    case Type.Float:
      return type.precision === Precision.DOUBLE
        ? flat<number>("DOUBLE", "number", String, (raw) => raw)
        : flat<number>("FLOAT", "number", (raw) => String(shortFloat(raw)), shortFloat);
    case Type.Decimal: {
      const text = (raw: bigint | number) => decimalText(BigInt(raw), type.scale);
      return flat(`DECIMAL(${type.precision},${type.scale})`, "number", text, (raw) => Number(text(raw)));
    }
    case Type.Date:
      return flat<number>("DATE", "date", (ms) => dateText(Math.round(ms / 86_400_000)));
    case Type.Time:
      return flat<bigint | number>("TIME", "time", (raw) => timeText(nanoseconds(raw, type.unit)));
    case Type.Timestamp: {
      const text = timestampText(type.timezone);
      return flat<bigint>(
        type.timezone ? "TIMESTAMP" : "TIMESTAMP_NTZ",
        "timestamp",
        (raw) => text(nanoseconds(raw, type.unit)),
        (raw) => Number(nanoseconds(raw, type.unit) / 1_000_000n),
      );
    }
    case Type.Duration:
      return flat<bigint>("INTERVAL", "interval", (raw) => durationText(nanoseconds(raw, type.unit)));
    case Type.Interval:
      return interval(type.unit);
    case Type.Binary:
    case Type.LargeBinary:
    case Type.BinaryView:
    case Type.FixedSizeBinary:
      return flat<Uint8Array>("BINARY", "binary", (bytes) => Array.from(bytes, (byte) => HEX[byte]).join(""));
    case Type.List:
    case Type.LargeList:
    case Type.ListView:
    case Type.LargeListView:
    case Type.FixedSizeList:
      return list(type.children[0] as Field);
    case Type.Map:
      return map(type.children[0]);
    case Type.Struct:
      return struct(type.children);
    default:
      // The server unpacks dictionaries and runs, which leaves text and nulls.
      return flat<unknown>(type.typeId === Type.Null ? "VOID" : "STRING", "text", String);
  }
}
