import { type DialectOptions, formatDialect, spark } from "sql-formatter";
import { tokenize } from "../../editor/tokens";

/** Spark's SQL, with vatn's quotes, casts and parameters. */
const dialect: DialectOptions = {
  ...spark,
  formatOptions: { ...spark.formatOptions, alwaysDenseOperators: ["::"] },
  tokenizerOptions: {
    ...spark.tokenizerOptions,
    reservedClauses: [...spark.tokenizerOptions.reservedClauses, "QUALIFY"],
    stringTypes: ["''-qq-bs", "$$", { quote: "''-raw", prefixes: ["R", "X"], requirePrefix: true }],
    identTypes: ["``", '""-qq'],
    operators: [...(spark.tokenizerOptions.operators ?? []), "::", "=>"],
    paramTypes: { named: [":"], numbered: ["$"], positional: true },
  },
};

const essence = (sql: string) =>
  tokenize(sql).map(({ kind, text }) => (kind === "comment" ? text.replace(/\s+/g, "") : text));

/** The SQL laid out anew, or nothing if the formatter cannot read it or would change more than its blanks. */
export function formatSql(sql: string): string | undefined {
  try {
    const formatted = formatDialect(sql, { dialect });
    return JSON.stringify(essence(formatted)) === JSON.stringify(essence(sql)) ? formatted : undefined;
  } catch {
    return undefined;
  }
}
