/** Reads what `DESCRIBE` says, down to the fields inside nested types. */

export interface Described {
  col_name: string;
  data_type: string;
  comment: string | null;
  /** Null on the lines that tell of the table. */
  nullable: boolean | null;
  partitioning: string | null;
}

export interface Field {
  /** As statements name it, with `element`, `key` or `value` for a step into an array or a map. */
  path: string[];
  /** Its name below the field that is shown above it. */
  label: string;
  depth: number;
  /** Without the fields of any struct in it, which have rows of their own. */
  type: string;
  nullable: boolean;
  comment: string;
  partitioning: string | null;
}

const TOKEN = /`(?:[^`]|``)*`|'(?:[^'\\]|\\[^])*'|\([^)]*\)|[<>,:]|[^\s<>,:`'(]+/g;

const unquoted = (name: string) => (name.startsWith("`") ? name.slice(1, -1).replaceAll("``", "`") : name);

/** A column, and then each field inside it. */
function fieldsOf(column: Described): Field[] {
  const tokens = column.data_type.match(TOKEN) ?? [];
  const fields: Field[] = [];
  let at = 0;
  const eat = (token: string) => tokens[at] === token && ++at > 0;
  const isEnd = () => at >= tokens.length || tokens[at] === "," || tokens[at] === ">";

  const field = (path: string[], label: string, depth: number): Field => {
    const own: Field = { path, label, depth, type: "", nullable: true, comment: "", partitioning: null };
    fields.push(own);
    own.type = type(path, "", depth + 1);
    while (!isEnd()) {
      if (eat("NOT")) own.nullable = false;
      else if (eat("COMMENT")) own.comment = (tokens[at++] ?? "").slice(1, -1).replace(/\\([^])/g, "$1");
      else at++;
    }
    return own;
  };
  const inner = (path: string[], step: string, prefix: string, depth: number) => {
    const spelled = type([...path, step], prefix, depth);
    while (!isEnd()) at++;
    at++;
    return spelled;
  };
  const type = (path: string[], prefix: string, depth: number): string => {
    const word = tokens[at++] ?? "";
    if (!eat("<")) return tokens[at]?.startsWith("(") ? word + tokens[at++] : word;
    if (word === "ARRAY") return `ARRAY<${inner(path, "element", prefix, depth)}>`;
    if (word === "MAP") {
      return `MAP<${inner(path, "key", `${prefix}key.`, depth)}, ${inner(path, "value", `${prefix}value.`, depth)}>`;
    }
    while (at < tokens.length && !eat(">")) {
      const name = unquoted(tokens[at++] ?? "");
      eat(":");
      field([...path, name], prefix + name, depth);
      eat(",");
    }
    return word;
  };

  const top = field([column.col_name], column.col_name, 0);
  if (!column.data_type.includes("<")) top.type = column.data_type;
  Object.assign(top, {
    nullable: column.nullable,
    comment: column.comment ?? "",
    partitioning: column.partitioning,
  });
  return fields;
}

export function readDescription(lines: readonly Described[]) {
  const columns = lines.filter(({ nullable }) => nullable !== null);
  const facts = lines.filter(({ nullable }) => nullable === null);
  return {
    columns,
    fields: columns.flatMap(fieldsOf),
    facts: new Map(facts.map(({ col_name, data_type }) => [col_name.slice("# ".length), data_type])),
  };
}

export type Description = ReturnType<typeof readDescription>;

export interface SchemaChange {
  name: string;
  before?: string;
  after?: string;
}

/** The fields that came, went or changed their type, by name. */
export function schemaChanges(before: readonly Described[], after: readonly Described[]): SchemaChange[] {
  const types = (columns: readonly Described[]) =>
    new Map(columns.flatMap(fieldsOf).map(({ path, type }) => [path.join("."), type]));
  const [old, next] = [types(before), types(after)];
  return [...new Set([...old.keys(), ...next.keys()])]
    .map((name) => ({ name, before: old.get(name), after: next.get(name) }))
    .filter((change) => change.before !== change.after);
}

/** The dotted names in a list that SQL spelled, such as a primary key. */
export function namesIn(list: string): string[] {
  const names = list.match(/(?:`(?:[^`]|``)*`|[^`,\s])+/g) ?? [];
  return names.map((name) => name.replace(/`(?:[^`]|``)*`/g, unquoted));
}
