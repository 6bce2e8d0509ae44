/** SQL that a user has written, and which becomes a part of a statement. */
import { quoteText } from "../../../api/names";
import { type Token, tokenize } from "../../../editor/tokens";
import type { TimeWindow } from "../model/canvas";
import { Problem, say, Unfinished } from "./problem";

/** The names by which a step's SQL reads its ports. */
export const inputName = (port: number) => (port === 0 ? "input" : `input${port + 1}`);

const solid = (sql: string) => tokenize(sql).filter(({ kind }) => kind !== "comment");

export function inputsNamedIn(sql: string): number {
  const words = new Set(solid(sql).map(({ text }) => text.toLowerCase()));
  return [0, 1, 2, 3].findLastIndex((port) => words.has(inputName(port))) + 1;
}

/** The text without a last semicolon, unless it could reach beyond the brackets that it is put in. */
export function fragment(sql: string): string {
  const tokens = solid(sql);
  const end = tokens.at(-1)?.text === ";" ? tokens.pop()?.from : undefined;
  if (tokens.length === 0) throw new Unfinished(say.sql);
  let depth = 0;
  for (const { kind, text } of tokens) {
    if (kind === "open") throw new Problem(say.unclosed);
    if (text === ";") throw new Problem(say.oneStatement);
    if (text === "$" || text === "?") throw new Problem(say.placeholder(text));
    depth += text === "(" ? 1 : text === ")" ? -1 : 0;
    if (depth < 0) break;
  }
  if (depth !== 0) throw new Problem(say.brackets);
  return sql.slice(0, end).trimEnd();
}

/** In brackets, which a comment on its last line cannot swallow. */
export function bracketed(sql: string): string {
  return sql.includes("\n") || sql.includes("--") ? `(\n${indented(sql)}\n)` : `(${sql})`;
}

/** The first word of a query, in capitals. */
export function verbOfQuery(sql: string): string {
  const verb =
    solid(sql)
      .find(({ text }) => text !== "(")
      ?.text.toUpperCase() ?? "";
  if (!["SELECT", "WITH", "VALUES", "FROM"].includes(verb)) throw new Problem(say.query);
  return verb;
}

/** Replaces stretches of tokens, which come in order. */
export function replaced(
  sql: string,
  changes: readonly { from: number; to: number; text: string }[],
): string {
  return changes.reduceRight((done, { from, to, text }) => done.slice(0, from) + text + done.slice(to), sql);
}

/** Each line further in, but for those inside a string or a name. */
export function indented(sql: string): string {
  const quoted = tokenize(sql).filter(({ kind, text }) => kind !== "comment" && text.includes("\n"));
  const isQuoted = (at: number) => quoted.some(({ from, to }) => from < at && at < to);
  return `  ${sql.replace(/\n(?!\n)/g, (line, at: number) => (isQuoted(at) ? line : "\n  "))}`;
}

function runParameters(sql: string): Pick<Token, "from" | "to" | "text">[] {
  return tokenize(sql).flatMap(({ text, from, to }) => {
    const isOne =
      /^(window_start|window_end|run_id)$/i.test(text) && sql[from - 1] === ":" && sql[from - 2] !== ":";
    return isOne ? [{ from: from - 1, to, text: text.toLowerCase() }] : [];
  });
}

export const usesWindow = (sql: string) => runParameters(sql).some(({ text }) => text !== "run_id");

/** With constants for what a job's run would give. */
export function withWindow(sql: string, { start, end }: TimeWindow): string {
  const constant = (name: string) =>
    name === "run_id" ? "(0L)" : `(TIMESTAMP ${quoteText(name === "window_start" ? start : end)})`;
  return replaced(
    sql,
    runParameters(sql).map((found) => ({ ...found, text: constant(found.text) })),
  );
}
