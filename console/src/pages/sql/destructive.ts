import { type Statement, tokenize, unquoted } from "../../editor/tokens";

/** A statement's words outside parentheses, in capitals and with a blank between them. */
function outline(sql: string): string {
  let depth = 0;
  return tokenize(sql)
    .flatMap((token) => {
      depth += token.text === "(" ? 1 : token.text === ")" ? -1 : 0;
      if (depth > 0 || (token.kind !== "word" && token.kind !== "name")) return [];
      // A quoted name is no keyword, but may be a procedure's.
      return token.kind === "word" ? token.text.toUpperCase() : `"${unquoted(token).replace(/\W/g, "_")}"`;
    })
    .join(" ");
}

const DESTRUCTIVE = [
  /^(DROP|TRUNCATE|ERASE|VACUUM)\b/,
  /^(DELETE|UPDATE) (?!.* WHERE( |$))/,
  /^MERGE .* THEN DELETE\b/,
  /^ALTER TABLE .* DROP (?!NOT NULL|DEFAULT|PARTITION FIELD)/,
  /^((CREATE OR )?REPLACE TABLE|INSERT OVERWRITE) /,
  /^CALL .*\b(expire_snapshots|remove_orphan_files)\b/i,
];

/** Whether a statement drops something, or changes every row of a table. The user is asked before those. */
export function isDestructive({ text }: Statement): boolean {
  const words = outline(text);
  return DESTRUCTIVE.some((pattern) => pattern.test(words));
}
