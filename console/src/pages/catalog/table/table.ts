import { joinName, quoteName, quoteText, type Securable } from "../../../api";
import { type Access, type Catalog, isDatabase } from "../data";
import type { Entry } from "../entries";
import type { Description } from "./columns";

export interface Inventory {
  description: string | null;
  stored_rows: number | null;
  data_files: number | null;
  size_bytes: number | null;
  changed_at: number | null;
  reads: number;
  writes: number;
  users: number;
  last_read_at: number | null;
}

/** What every tab knows of its table or view. */
export interface Table extends Entry, Description {
  /** As SQL spells it. */
  sql: string;
  /** As the system tables' columns `namespace` and `name` hold it. */
  names: [namespace: string, name: string];
  /** Null in the lake. */
  catalog: Catalog | null;
  access: Access;
  inventory: Inventory | null | undefined;
}

/** What is granted to read it. In a catalog of Iceberg's or Hive's, that is the whole catalog. */
export function securableOf({ type, path }: Entry, catalog?: Catalog | null): Securable {
  if (catalog && !isDatabase(catalog)) return { type: "catalog", name: quoteName(catalog.name) };
  return { type: type === "view" ? "view" : "table", name: joinName(path) };
}

/** A call of a maintenance procedure, in the table's own catalog. `more` is SQL. */
export function procedure({ catalog, path }: Table, name: string, ...more: string[]): string {
  const table = `table => ${quoteText(joinName(catalog ? path.slice(1) : path))}`;
  return `CALL ${catalog ? `${quoteName(catalog.name)}.` : ""}system.${name}(${[table, ...more].join(", ")})`;
}

/** The columns that the user may read, as a select list. */
export function readable({ columns, access }: Table): string {
  const open = columns.filter(({ col_name }) => access.verdict(`column ${col_name}`) !== "denied");
  return open.length === columns.length ? "*" : open.map(({ col_name }) => quoteName(col_name)).join(", ");
}
