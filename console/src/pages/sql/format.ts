import { formatDialect, spark } from "sql-formatter";
import { tokenize } from "../../editor/tokens";

const essence = (sql: string) =>
  tokenize(sql).map(({ kind, text }) => (kind === "comment" ? text.replace(/\s+/g, "") : text));

/** The SQL laid out anew, or nothing if the formatter cannot read it or would change more than its blanks. */
export function formatSql(sql: string): string | undefined {
  try {
    const formatted = formatDialect(sql, {
      dialect: spark,
      paramTypes: { named: [":"], numbered: ["$"], positional: true },
    });
    return JSON.stringify(essence(formatted)) === JSON.stringify(essence(sql)) ? formatted : undefined;
  } catch {
    return undefined;
  }
}
