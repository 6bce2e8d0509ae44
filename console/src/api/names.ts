/**
 * Names and text in SQL.
 *
 * System tables spell names in two ways. A `namespace` column beside a `name` holds the levels as they are,
 * with dots between, and so do the whole names of some tables, such as `system.checks`. Others, such as
 * `system.grants`, hold a whole name as SQL would. Only those, and `path` in `system.contents`, tell a dot
 * inside a name from one between its parts.
 */

/** Words that a bare name could be taken for in some place of a statement. */
const KEYWORDS = new Set(
  `add all alter analyze and anti any array as asc asof at between both by cascade case cast check cluster collate column
  comment connect constraint create cross cube current current_catalog current_date current_role current_schema current_time
  current_timestamp current_user database default delete desc describe directory distinct distribute div drop else end escape except
  exclude exists explain extract false fetch filter for foreign format from full fulltext function global grant group
  grouping having if ilike in index inner insert intersect interval into is join key lateral leading left like limit localtime
  localtimestamp map match_recognize merge minus natural not null of offset on only open or order outer over overwrite
  partition pivot prewhere primary prior qualify regexp replace returning right rlike role rollup sample schema select semi
  session_user set settings some sort spatial start struct table tablesample then to top trailing trim true union
  unique unnest unpivot update user using values view when where window with xor`.split(/\s+/),
);

/** One name as SQL, in back-quotes unless it is a plain word. */
export function quoteName(name: string): string {
  return /^[A-Za-z_]\w*$/.test(name) && !KEYWORDS.has(name.toLowerCase()) ? name : backQuoted(name);
}

function backQuoted(name: string): string {
  return `\`${name.replaceAll("`", "``")}\``;
}

/** Text as a SQL literal, for the statements that take no parameters. */
export function quoteText(text: string): string {
  return `'${text.replace(/[\\']/g, "\\$&")}'`;
}

/** The parts of a qualified name, as SQL. */
export function joinName(parts: readonly string[]): string {
  return parts.map(quoteName).join(".");
}

/** The parts of a name that SQL spelled or a user typed. A part in no quotes runs to the next dot. */
export function splitName(name: string): string[] {
  const part = /(?:`((?:[^`]|``)*)`|"((?:[^"]|"")*)"|([^.]*))(\.|$)/y;
  const parts: string[] = [];
  for (let match = part.exec(name); match; match = match[4] ? part.exec(name) : null) {
    parts.push(match[1]?.replaceAll("``", "`") ?? match[2]?.replaceAll('""', '"') ?? match[3] ?? "");
  }
  return parts;
}

/** The parts of a name from a system table's `namespace` column and, if given, its `name`. */
export function nameParts(namespace: string, name?: string): string[] {
  return [...namespace.split("."), ...(name === undefined ? [] : [name])];
}

/** The same as SQL. */
export function qualify(namespace: string, name?: string): string {
  return joinName(nameParts(namespace, name));
}

/** A namespace for an address, which `splitName` reads. Only a level that could be misread is quoted. */
export function namespaceParam(levels: readonly string[]): string {
  return levels.map((level) => (/\.|^["`]/.test(level) ? backQuoted(level) : level)).join(".");
}
