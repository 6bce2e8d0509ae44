/** What may come at the cursor. It reads only the statement's tokens, so half-written SQL does as well as any. */
import { joinName, quoteName } from "../api/names";
import { KEYWORDS } from "./keywords";
import { type Token, tokenize, unquoted } from "./tokens";

export interface LakeName {
  /** Its namespace's levels, and then its own name. */
  path: string[];
  isNamespace: boolean;
}

export interface Vocabulary {
  /** The current namespace. */
  namespace: readonly string[];
  /** The lake's own, or with `system` the system tables. */
  names(system?: boolean): Promise<readonly LakeName[]>;
  functions(): Promise<readonly string[]>;
  /** None, if there is no such table. */
  columns(path: readonly string[]): Promise<readonly { name: string; type: string }[]>;
  /** Columns that are in reach without a table. */
  given?: readonly string[];
}

export interface Suggestion {
  /** What the typed text is matched with. */
  label: string;
  /** As SQL. */
  apply: string;
  type: "column" | "table" | "namespace" | "function" | "keyword";
  detail?: string;
}

const BEFORE_TABLE = new Set("FROM JOIN INTO UPDATE TABLE DESCRIBE USING OPTIMIZE TRUNCATE".split(" "));
const CLAUSES = new Set("SELECT WHERE GROUP ORDER HAVING QUALIFY WINDOW SET LIMIT VALUES".split(" "));
/** An editor ranks what it is given at each key, so it is given no more than this of any kind. */
const MOST = 100;
const MOST_TABLES = 12;

const fold = (name: string) => name.toLowerCase();
const same = (a: readonly string[], b: readonly string[]) =>
  a.length === b.length && a.every((part, at) => fold(part) === fold(b[at] ?? ""));
export const isSystem = (namespace = "") => /^(system|information_schema)$/i.test(namespace);
const isName = (token?: Token): token is Token => token?.kind === "word" || token?.kind === "name";
const wordOf = (token?: Token) => (token?.kind === "word" ? token.text.toUpperCase() : "");

/** For each token, and for the end, whether a table's name may start there. */
function tablePlaces(tokens: Token[]): boolean[] {
  const inFrom = [false];
  const places = [false];
  for (const [at, token] of tokens.entries()) {
    const isPart = tokens[at - 1]?.text === "." && tokens[at - 1]?.to === token.from;
    const word = isPart ? "" : wordOf(token);
    if (token.text === "(") inFrom.push(false);
    else if (token.text === ")" && inFrom.length > 1) inFrom.pop();
    else if (word === "FROM" || CLAUSES.has(word)) inFrom[inFrom.length - 1] = word === "FROM";
    places.push(BEFORE_TABLE.has(word) || (token.text === "," && inFrom.at(-1) === true));
  }
  return places;
}

function mentionedTables(tokens: Token[], places: boolean[]): { path: string[]; alias?: string }[] {
  return tokens.flatMap((first, start) => {
    if (!places[start] || !isName(first)) return [];
    const path = [unquoted(first)];
    let at = start + 1;
    for (let next = tokens[at + 1]; tokens[at]?.text === "." && isName(next); next = tokens[at + 1]) {
      path.push(unquoted(next));
      at += 2;
    }
    const alias = tokens[wordOf(tokens[at]) === "AS" ? at + 1 : at];
    if (tokens[at]?.text === "(" && wordOf(tokens[start - 1]) !== "INTO") return [];
    return [
      { path, alias: isName(alias) && !KEYWORDS.includes(wordOf(alias)) ? unquoted(alias) : undefined },
    ];
  });
}

/** Those whose label starts with the typed text, and then those that hold it. */
function matching<T>(all: readonly T[], label: (one: T) => string, typed: string): T[] {
  const [starting, holding]: [T[], T[]] = [[], []];
  for (const one of all) {
    const at = fold(label(one)).indexOf(fold(typed));
    if (at === 0 && starting.push(one) === MOST) break;
    if (at > 0 && typed.length > 1 && holding.length < MOST) holding.push(one);
  }
  return [...starting, ...holding].slice(0, MOST);
}

const ownName = ({ path }: LakeName) => path.at(-1) ?? "";

function nameSuggestion(name: LakeName, isBare: boolean): Suggestion {
  return {
    label: ownName(name),
    apply: isBare ? quoteName(ownName(name)) : joinName(name.path),
    type: name.isNamespace ? "namespace" : "table",
    detail: name.path.slice(0, -1).join(".") || undefined,
  };
}

export interface Suggestions {
  from: number;
  to: number;
  options: Suggestion[];
}

/** Unless `isAsked`, there are none until a name has been begun. */
export async function suggest(
  sql: string,
  cursor: number,
  vocabulary: Vocabulary,
  isAsked = false,
): Promise<Suggestions | null> {
  const all = tokenize(sql);
  const under = all.find(({ from, to, text }) => from < cursor && cursor <= to && text !== ";");
  const isQuoted =
    under !== undefined && /^[`"]/.test(under.text) && (under.kind === "open" || cursor < under.to);
  const isTyping = under !== undefined && (under.kind === "word" || isQuoted);
  if (under && !isTyping && under.kind !== "mark") return null;
  const from = isTyping ? under.from : cursor;
  const typed = sql.slice(isQuoted ? from + 1 : from, cursor);
  const to = isQuoted && under.kind === "name" ? under.to : cursor;

  const start = all.findLastIndex((token) => token.text === ";" && token.to <= cursor) + 1;
  const end = all.findIndex((token) => token.text === ";" && token.from >= cursor);
  const tokens = all.slice(start, end < 0 ? undefined : end).filter(({ kind }) => kind !== "comment");
  let at = tokens.filter((token) => token.to <= from).length;
  const qualifier: string[] = [];
  for (let part = tokens[at - 2]; tokens[at - 1]?.text === "." && isName(part); part = tokens[at - 2]) {
    qualifier.unshift(unquoted(part));
    at -= 2;
  }
  const isNumber = (text = "") => !isQuoted && /^\d/.test(text);
  if (isNumber(typed) || isNumber(qualifier[0]) || /[:$]$/.test(sql.slice(0, from))) return null;
  if (!isTyping && qualifier.length === 0 && !isAsked) return null;

  const places = tablePlaces(tokens);
  const before = wordOf(tokens[at - 1]);
  const answer = (options: Suggestion[]) => (options.length > 0 ? { from, to, options } : null);
  if (places[at] || before === "USE") {
    const names = (await vocabulary.names(isSystem(qualifier[0]))).filter(
      ({ isNamespace }) => isNamespace || before !== "USE",
    );
    if (qualifier.length > 0) {
      const inside = names.filter(({ path }) => same(path.slice(0, -1), qualifier));
      return answer(matching(inside, ownName, typed).map((name) => nameSuggestion(name, true)));
    }
    const isNear = ({ path, isNamespace }: LakeName) =>
      isNamespace ? path.length === 1 : same(path.slice(0, -1), vocabulary.namespace);
    const near = matching(names.filter(isNear), ownName, typed);
    const far = matching(names, ownName, typed).filter((name) => !isNear(name));
    return answer([
      ...near.map((name) => nameSuggestion(name, true)),
      ...far.map((name) => nameSuggestion(name, false)),
    ]);
  }
  // After a name comes a keyword or a new alias, and a short alias must not be taken for the start of anything.
  const followsName = qualifier.length === 0 && isName(tokens[at - 1]) && !KEYWORDS.includes(before);
  if (followsName && typed.length < 3 && !isAsked) return null;
  if (before === "AS" && !isAsked && wordOf(tokens[0]) !== "CREATE") return null;

  const tables = mentionedTables(tokens, places).filter(
    ({ path, alias }) =>
      qualifier.length === 0 ||
      same(alias === undefined ? path.slice(-qualifier.length) : [alias], qualifier),
  );
  const described = await Promise.all(
    tables
      .slice(0, MOST_TABLES)
      .map(({ path }) => vocabulary.columns(path.length > 1 ? path : [...vocabulary.namespace, ...path])),
  );
  const given = (vocabulary.given ?? []).map((name) => ({ name, type: "" }));
  const columns = [
    ...new Map([...given, ...described.flat()].map((column) => [fold(column.name), column])).values(),
  ];
  const options = matching(columns, ({ name }) => name, typed).map(({ name, type }): Suggestion => ({
    label: name,
    apply: quoteName(name),
    type: "column",
    detail: type,
  }));
  if (qualifier.length > 0 || isQuoted) return answer(options);
  const inCase = (word: string) => (typed !== "" && typed === fold(typed) ? fold(word) : word);
  const keywords = KEYWORDS.filter((word) => word.startsWith(typed.toUpperCase())).map(inCase);
  const functions = at === 0 ? [] : matching(await vocabulary.functions(), (name) => name, typed);
  return answer([
    ...options,
    ...keywords.map((label): Suggestion => ({ label, apply: label, type: "keyword" })),
    ...functions.map((label): Suggestion => ({ label, apply: label, type: "function" })),
  ]);
}
