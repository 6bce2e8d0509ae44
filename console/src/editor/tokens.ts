/** Just enough of SQL's lexical rules to find statements, names and parameters. They are the server's rules. */

export interface Token {
  /** `name` is a quoted one. `open` is a string, name or comment that is never closed. */
  kind: "word" | "name" | "text" | "comment" | "open" | "mark";
  from: number;
  to: number;
  text: string;
}

export interface Statement {
  from: number;
  to: number;
  text: string;
  /** Its first word, in capitals. */
  verb: string;
}

const WORD = /[\w\u0080-\uffff]+/y;

function quotedEnd(sql: string, at: number, hasEscapes: boolean): number {
  for (let next = at + 1; next < sql.length; next += hasEscapes && sql[next] === "\\" ? 2 : 1) {
    if (sql[next] !== sql[at]) continue;
    if (sql[next + 1] !== sql[at]) return next + 1;
    next++;
  }
  return -1;
}

function commentEnd(sql: string, at: number): number {
  let next = at + 2;
  for (let depth = 1; depth > 0;) {
    if (next >= sql.length) return -1;
    const step = sql.startsWith("/*", next) ? 1 : sql.startsWith("*/", next) ? -1 : 0;
    depth += step;
    next += step === 0 ? 1 : 2;
  }
  return next;
}

function tokenAt(sql: string, at: number): [Token["kind"], number] {
  const two = sql.slice(at, at + 2);
  if (two === "--") return ["comment", sql.indexOf("\n", at) < 0 ? sql.length : sql.indexOf("\n", at)];
  if (two === "/*") return ["comment", commentEnd(sql, at)];
  if (two === "$$") return ["text", sql.indexOf("$$", at + 2) < 0 ? -1 : sql.indexOf("$$", at + 2) + 2];
  if (two === "r'" || two === "R'") return ["text", quotedEnd(sql, at + 1, false)];
  if (sql[at] === "'") return ["text", quotedEnd(sql, at, true)];
  if (sql[at] === '"' || sql[at] === "`") return ["name", quotedEnd(sql, at, false)];
  WORD.lastIndex = at;
  return WORD.test(sql) ? ["word", WORD.lastIndex] : ["mark", at + 1];
}

export function tokenize(sql: string): Token[] {
  const tokens: Token[] = [];
  for (let from = sql.startsWith("\ufeff") ? 1 : 0; from < sql.length;) {
    if (" \t\n\r\f".includes(sql.charAt(from))) {
      from++;
      continue;
    }
    const [kind, end] = tokenAt(sql, from);
    const to = end < 0 ? sql.length : end;
    tokens.push({ kind: end < 0 ? "open" : kind, from, to, text: sql.slice(from, to) });
    from = to;
  }
  return tokens;
}

export function splitStatements(sql: string): Statement[] {
  const statements: Statement[] = [];
  let own: Token[] = [];
  const cut = () => {
    const [from, to] = [own[0]?.from, own.at(-1)?.to];
    const verb = own.find((token) => token.kind === "word")?.text.toUpperCase() ?? "";
    if (from !== undefined && to !== undefined)
      statements.push({ from, to, text: sql.slice(from, to), verb });
    own = [];
  };
  for (const token of tokenize(sql)) {
    if (token.text === ";") cut();
    else if (token.kind !== "comment") own.push(token);
  }
  cut();
  return statements;
}

/** The statement that holds the cursor or ends on its line; else the next one, or the last. */
export function statementAt(sql: string, cursor: number): Statement | undefined {
  const all = splitStatements(sql);
  const before = all.findLast(({ from }) => from <= cursor);
  if (
    before &&
    (cursor <= before.to || !/\n(?!\s*;)/.test(sql.slice(before.to, cursor + 1).replace(/\n$/, "")))
  ) {
    return before;
  }
  const next = all.find(({ from }) => from > cursor);
  // On a blank line, the statement above is the one just written.
  const isBlank = /(^|\n)[ \t]*$/.test(sql.slice(0, cursor)) && /^[ \t]*(\n|$)/.test(sql.slice(cursor));
  return isBlank ? (before ?? next) : (next ?? before);
}

export function isQuery({ verb }: Statement): boolean {
  return ["SELECT", "WITH", "VALUES", "FROM", "TABLE"].includes(verb);
}

/** What a word or quoted name stands for. */
export function unquoted({ kind, text }: Token): string {
  const quote = text.charAt(0);
  if (kind === "word") return text;
  return text.slice(1, kind === "open" ? undefined : -1).replaceAll(quote + quote, quote);
}

/** The offset of a line and column, which count from 1, and in characters as the server does. */
export function offsetOf(text: string, line: number, column: number): number | undefined {
  const lines = text.split("\n");
  const own = lines[line - 1];
  if (own === undefined) return undefined;
  const before = lines.slice(0, line - 1).reduce((sum, { length }) => sum + length + 1, 0);
  return before + [...own].slice(0, column - 1).join("").length;
}
