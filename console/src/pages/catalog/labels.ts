/** The statements that change a description, tags and a layer. */
import { joinName, quoteText } from "../../api/names";

export interface Labels {
  description: string;
  tags: [name: string, value: string][];
  layer: string;
}

export interface Labelled {
  keyword: "DATABASE" | "TABLE" | "VIEW";
  path: readonly string[];
  /** The path of a column, or of a field inside one. */
  column?: readonly string[];
}

/** Only what differs is set, so that what another has changed meanwhile stays. */
export function labelStatements({ keyword, path, column }: Labelled, old: Labels, next: Labels): string[] {
  const name = joinName(path);
  const alter = `ALTER ${keyword} ${name}${column ? ` ALTER COLUMN ${joinName(column)}` : ""}`;
  const statements: string[] = [];

  const description = next.description.trim();
  if (description !== old.description.trim()) {
    const on = column ? `COLUMN ${name}.${joinName(column)}` : `${keyword} ${name}`;
    statements.push(
      column && column.length > 1
        ? `${alter} COMMENT ${quoteText(description)}`
        : `COMMENT ON ${on} IS ${description ? quoteText(description) : "NULL"}`,
    );
  }

  const tags = new Map(next.tags.map(([tag, value]) => [tag.trim(), value.trim()]));
  tags.delete("");
  const had = new Map(old.tags);
  const unset = [...had.keys()].filter((tag) => !tags.has(tag)).map(quoteText);
  const set = [...tags]
    .filter(([tag, value]) => had.get(tag) !== value)
    .map(([tag, value]) => (value ? `${quoteText(tag)} = ${quoteText(value)}` : quoteText(tag)));
  if (unset.length) statements.push(`${alter} UNSET TAGS (${unset.join(", ")})`);
  if (set.length) statements.push(`${alter} SET TAGS (${set.join(", ")})`);

  if (next.layer !== old.layer) {
    statements.push(`${alter} ${next.layer ? `SET LAYER ${quoteText(next.layer)}` : "UNSET LAYER"}`);
  }
  return statements;
}

/** Statements that land together or not at all. */
export function atomically(statements: readonly string[]): string {
  return (statements.length > 1 ? ["BEGIN", ...statements, "COMMIT"] : statements).join(";\n");
}
