/** Names and values from a form, as SQL. */
import { joinName, quoteName, quoteText, splitName } from "../../../api/names";
import { tokenize } from "../../../editor/tokens";
import type { Column } from "../model/canvas";
import { Problem, say, Unfinished } from "./problem";

export const isText = (type: string) => type === "STRING";
export const isNumeric = (type: string) => /^(TINYINT|SMALLINT|INT|BIGINT|FLOAT|DOUBLE|DECIMAL)\b/.test(type);
export const isTemporal = (type: string) => /^(DATE|TIMESTAMP)/.test(type);

export const sameName = (a: string, b: string) => a.toLowerCase() === b.toLowerCase();

export function columnIn(columns: readonly Column[], name: string): Column {
  if (name === "") throw new Unfinished(say.column);
  const found = columns.find((column) => sameName(column.name, name));
  if (!found) throw new Problem(say.noColumn(name));
  return found;
}

/** Those that are named, or with no names all of them. */
export function chosen(columns: readonly Column[], names: readonly string[]): readonly Column[] {
  return names.length > 0 ? names.map((name) => columnIn(columns, name)) : columns;
}

export const spelled = (columns: readonly { name: string }[]) => columns.map(({ name }) => quoteName(name));

export function newName(name: string): string {
  if (name.trim() === "") throw new Unfinished(say.name);
  return quoteName(name);
}

export function tableName(typed: string): string {
  const parts = splitName(typed.trim());
  if (parts.includes("")) throw new Unfinished(say.table);
  return joinName(parts);
}

/** The same for all spellings of one table's name. */
export function tableKey(typed: string): string {
  const parts = splitName(typed.trim().toLowerCase());
  return joinName(parts.length === 1 ? ["default", ...parts] : parts.slice(parts[0] === "lake" ? 1 : 0));
}

export function typeName(typed: string): string {
  const tokens = tokenize(typed);
  const fits = tokens.every(
    ({ kind, text }) => kind === "word" || kind === "name" || /^[<>(),:]$/.test(text),
  );
  if (tokens.length === 0 || !fits) throw new Problem(say.notType(typed));
  return typed.trim();
}

/** A negative one is in brackets, since after a minus it would start a comment. */
export function numberLiteral(typed: string): string {
  const value = typed.trim();
  if (!/^-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(value)) throw new Problem(say.notNumber(typed));
  return value.startsWith("-") ? `(${value})` : value;
}

export function flagLiteral(typed: string): string {
  if (!/^(true|false)$/i.test(typed.trim())) throw new Problem(say.notFlag(typed));
  return typed.trim().toUpperCase();
}

export function dateLiteral(typed: string): string {
  const value = typed.trim();
  if (!/^\d{4}-\d\d-\d\d$/.test(value)) throw new Problem(say.notDate(typed));
  return `DATE ${quoteText(value)}`;
}

/** A value to compare a column with. */
export function literalFor({ name, type }: Column, typed: string): string {
  if (isText(type)) return quoteText(typed);
  if (typed.trim() === "") throw new Unfinished(say.value(name));
  if (isNumeric(type)) return numberLiteral(typed);
  if (type === "BOOLEAN") return flagLiteral(typed);
  if (type === "DATE") return dateLiteral(typed);
  const keyword = /^TIME(STAMP(_NTZ)?)?/.exec(type)?.[0];
  return keyword ? `${keyword} ${quoteText(typed.trim())}` : quoteText(typed);
}

/** The condition that a date or time lies in the run's window. */
export function inWindow({ name, type }: Column): string {
  if (!isTemporal(type)) throw new Problem(say.notTime(name));
  const cast = /^(DATE|TIMESTAMP_NTZ)/.exec(type)?.[0];
  const end = (which: string) => (cast ? `CAST(:window_${which} AS ${cast})` : `:window_${which}`);
  return `${quoteName(name)} >= ${end("start")} AND ${quoteName(name)} < ${end("end")}`;
}

/** A `SELECT` with its results on one line if they fit there. */
export function select(results: readonly string[]): string {
  const line = `SELECT ${results.join(", ")}`;
  return line.length <= 90 && !line.includes("\n") ? line : `SELECT\n  ${results.join(",\n  ")}`;
}
