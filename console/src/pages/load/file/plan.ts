/** From what the user has adjusted to the parameters of `/api/v1/load`. */
import { joinName, quoteName, quoteText, splitName } from "../../../api/names";

export interface Column {
  name: string;
  type: string;
}

export interface Adjustment {
  name?: string;
  type?: string;
  omitted?: boolean;
}

export interface Settings {
  /** Empty to go by the content. */
  format: string;
  /** The reader's. Empty ones are not sent. */
  options: Record<string, string>;
  /** By the columns' names in the file, as the key and the partitioning are too. */
  columns: [name: string, adjustment: Adjustment][];
  namespace: string;
  table: string;
  mode: "append" | "overwrite" | "upsert";
  key: string[];
  partitioning: { column: string; transform: string }[];
  addsColumns: boolean;
  quarantines: boolean;
}

/** A file's column, and what it becomes. */
export interface Mapped {
  source: Column;
  name: string;
  type: string;
  omitted: boolean;
  /** Whether the table, which exists, has a column of this name. */
  isKnown: boolean;
}

export const TYPES = [
  "STRING",
  "BIGINT",
  "INT",
  "DOUBLE",
  "DECIMAL(18,2)",
  "BOOLEAN",
  "DATE",
  "TIME",
  "TIMESTAMP",
  "TIMESTAMP_NTZ",
  "FLOAT",
  "BINARY",
];

/** Whether text can be read straight as this type. */
export const isFlat = (type: string): boolean => TYPES.includes(type) || /^DECIMAL\(\d+, ?\d+\)$/.test(type);

/** Formats whose files say what types they hold. */
export const isTyped = (format: string): boolean => ["parquet", "avro", "orc"].includes(format);

export function tableNameFor(file: string): string {
  const stem = file.replace(/\.(gz|zst|bz2|zip)$/i, "").replace(/\.[^.]*$/, "");
  return (
    stem
      .toLowerCase()
      .replace(/[^\p{L}\p{N}]+/gu, "_")
      .replace(/^_|_$/g, "") || "upload"
  );
}

export const pathOf = ({ namespace, table }: Settings): string[] => [
  ...splitName(namespace.trim()),
  table.trim(),
];

export function mapColumns(
  inferred: readonly Column[],
  settings: Settings,
  existing?: readonly Column[],
): Mapped[] {
  const adjustments = new Map(settings.columns);
  return inferred.map((source) => {
    const { name = source.name, type = source.type, omitted = false } = adjustments.get(source.name) ?? {};
    const known = existing?.find((column) => column.name.toLowerCase() === name.toLowerCase());
    return { source, name, type: known?.type ?? type, omitted, isKnown: Boolean(known) };
  });
}

type Pair = [string, string];

/** A name in the option `types`, where a quote cannot be doubled. */
const inList = (name: string) => (name.includes("`") ? `"${name}"` : quoteName(name));

/** A cast that makes a bad row of a value which it would round or cut short, as reading text does. */
function exactCast({ source, type }: Mapped): string {
  const column = quoteName(source.name);
  const cast = `CAST(${column} AS ${type})`;
  const isFromText = source.type === "STRING" && type.startsWith("DECIMAL");
  const mayLose =
    /^(DECIMAL|DOUBLE|FLOAT|TIMESTAMP)/.test(source.type) && /^(DECIMAL|INT|BIGINT|DATE)/.test(type);
  if (!isFromText && !mayLose) return cast;
  const [back, own] = isFromText ? ["DOUBLE", `CAST(${column} AS DOUBLE)`] : [source.type, column];
  const fault = `concat(${quoteText(`${source.name}: `)}, CAST(${column} AS STRING), ' does not fit ${type} exactly')`;
  return `IF(CAST(${cast} AS ${back}) <=> ${own}, ${cast}, raise_error(${fault}))`;
}

/**
 * How to read the files. Text is parsed straight into a type that was chosen, so `007` stays `007` and nothing is
 * rounded. A guessed type is not sent, so that a later row can still widen it.
 */
export function readParameters(settings: Settings, format: string, columns: readonly Mapped[]): Pair[] {
  const fixed = columns.filter(
    ({ source, type, omitted, isKnown }) => !omitted && (isKnown || type !== source.type) && isFlat(type),
  );
  const types = isTyped(format)
    ? ""
    : fixed.map(({ source, type }) => `${inList(source.name)} ${type}`).join(", ");
  const options = Object.entries({ ...settings.options, types }).filter(([, value]) => value);
  return [
    ...(settings.format ? [["format", settings.format] as Pair] : []),
    ...options.map(([name, value]): Pair => ["option", `${name}=${value}`]),
  ];
}

/** The query that renames, converts and leaves out columns, if any needs it. */
export function shapingQuery(format: string, columns: readonly Mapped[]): string | null {
  const isCast = ({ source, type }: Mapped) => isTyped(format) && type !== source.type && isFlat(type);
  const isShaped = (column: Mapped) =>
    column.omitted || column.name !== column.source.name || (isCast(column) && !column.isKnown);
  if (!columns.some(isShaped)) return null;
  const item = (column: Mapped) => {
    const [value, name] = [
      isCast(column) ? exactCast(column) : quoteName(column.source.name),
      quoteName(column.name),
    ];
    return value === name ? name : `${value} AS ${name}`;
  };
  // A column that first appears beyond the preview is loaded as it is.
  const rest = `* EXCEPT (${columns.map(({ source }) => quoteName(source.name)).join(", ")})`;
  return `SELECT ${[...columns.filter(({ omitted }) => !omitted).map(item), rest].join(", ")} FROM source`;
}

export function loadParameters(
  settings: Settings,
  format: string,
  columns: readonly Mapped[],
  isNew: boolean,
): Pair[] {
  const nameOf = (source: string) =>
    columns
      .filter((column) => column.source.name === source && !column.omitted)
      .map(({ name }) => quoteName(name));
  const query = shapingQuery(format, columns);
  // Without a query, the table's own types decide how text is read.
  const read = readParameters(settings, format, query ? columns : columns.filter(({ isKnown }) => !isKnown));
  const partitioning = settings.partitioning.flatMap(({ column, transform }) =>
    nameOf(column).map((name) => (transform ? transform.replace("…", () => name) : name)),
  );
  const given: [string, string[]][] = [
    ["table", [joinName(pathOf(settings))]],
    ["mode", isNew ? [] : [settings.mode]],
    ["key", isNew || settings.mode === "upsert" ? settings.key.flatMap(nameOf) : []],
    ["partition_by", isNew ? partitioning : []],
    ["on_error", settings.quarantines ? ["quarantine"] : []],
    ["option", !isNew && settings.addsColumns ? ["add_columns=true"] : []],
    ["query", query ? [query] : []],
  ];
  return [...given.flatMap(([name, values]) => values.map((value): Pair => [name, value])), ...read];
}

/** The partition transforms that suit a type, the likeliest first. `…` stands for the column. */
export function transformsFor(type: string): string[] {
  if (type.startsWith("TIMESTAMP")) return ["months(…)", "days(…)", "hours(…)", "years(…)"];
  if (type === "DATE") return ["months(…)", "", "years(…)"];
  return /^(BOOLEAN|FLOAT|DOUBLE)$/.test(type) ? [""] : ["", "bucket(8, …)", "bucket(32, …)"];
}

/** Why the columns cannot be loaded as they are, if they cannot. */
export function faultOf(columns: readonly Mapped[]): "none" | "unnamed" | "twice" | null {
  const names = columns.filter(({ omitted }) => !omitted).map(({ name }) => name.toLowerCase());
  if (columns.length > 0 && names.length === 0) return "none";
  if (names.some((name) => !name.trim())) return "unnamed";
  return new Set(names).size < names.length ? "twice" : null;
}

/** What the load's warning says of its bad rows. */
export function rejectsIn(warning: string): { count: number; table: string } | null {
  const [, count, table] = /^set (\d+) bad rows? aside in (.+)$/.exec(warning) ?? [];
  return table ? { count: Number(count), table } : null;
}
