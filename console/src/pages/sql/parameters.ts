/** Named parameters. `:city` in a statement goes to the server as `$1`, with its value apart from the text. */
import type { Param } from "../../api";
import { splitStatements, type Token, tokenize } from "../../editor/tokens";

export const PARAMETER_TYPES = ["text", "number", "date", "timestamp", "boolean", "choice"] as const;

export interface Parameter {
  name: string;
  type: (typeof PARAMETER_TYPES)[number];
  /** In a report, the value until its viewer sets another. Empty stands for NULL. */
  value: string;
  choices?: string[];
}

/** A definition keeps its text, and its `:names` are the server's. */
const DEFINING = ["CREATE", "ALTER"];

function marks(sql: string): Token[] {
  return splitStatements(sql).flatMap(({ from, text, verb }) => {
    const tokens = DEFINING.includes(verb) ? [] : tokenize(text);
    return tokens.flatMap((token, at) => {
      const colon = tokens[at - 1];
      const isNamed = colon?.text === ":" && colon.to === token.from && /^[A-Za-z_]\w*$/.test(token.text);
      // Not a cast (`a::INT`), a struct's field (`a:INT`) or a slice (`a[1:n]`).
      const isApart = !/[\w:\])`"'\u0080-\uffff]/.test(text.charAt(token.from - 2));
      return isNamed && isApart ? [{ ...token, from: from + colon.from, to: from + token.to }] : [];
    });
  });
}

/** Those that the SQL uses, in order, each as it is defined or else as text. */
export function parametersOf(sql: string, defined: readonly Parameter[]): Parameter[] {
  const names = new Set(marks(sql).map(({ text }) => text));
  return [...names].map(
    (name) => defined.find((one) => one.name === name) ?? { name, type: "text", value: "" },
  );
}

function isDay(text: string): boolean {
  const date = new Date(text);
  return (
    /^\d{4}-\d\d-\d\d$/.test(text) && !Number.isNaN(date.getTime()) && date.toISOString().startsWith(text)
  );
}

/** Undefined if the value is not of its type. */
export function paramOf({ type, value, choices = [] }: Parameter): Param | undefined {
  if (value === "") return null;
  switch (type) {
    case "text":
      return value;
    case "choice":
      return choices.includes(value) ? value : undefined;
    case "boolean":
      return value === "true" || value === "false" ? value === "true" : undefined;
    case "date":
      return isDay(value) ? { type: "DATE", value } : undefined;
    case "timestamp": {
      const [, day = "", minute, rest] =
        /^(.{10})[T ]((?:[01]\d|2[0-3]):[0-5]\d)(:[0-5]\d(?:\.\d+)?)?$/.exec(value) ?? [];
      return isDay(day) ? { type: "TIMESTAMP", value: `${day} ${minute}${rest ?? ":00"}` } : undefined;
    }
    case "number": {
      const [, whole, fraction = ""] = /^-?(\d*)(?:\.(\d+))?$/.exec(value) ?? [];
      const digits = (whole?.length ?? 0) + fraction.length;
      if (digits === 0 || digits > 38) return undefined;
      if (fraction === "" && Number.isSafeInteger(Number(value))) return Number(value);
      // As a double it could lose digits.
      return { type: `DECIMAL(${digits},${fraction.length})`, value };
    }
  }
}

export const isValid = (parameter: Parameter) => paramOf(parameter) !== undefined;

export interface Bound {
  sql: string;
  params: Param[];
}

/** One statement, whose parameters are all valid. What follows each keeps its column, for errors to point at. */
export function bind(statement: string, defined: readonly Parameter[]): Bound {
  const used = parametersOf(statement, defined);
  const sql = marks(statement).reduceRight((text, { from, to, text: name }) => {
    const number = used.findIndex((parameter) => parameter.name === name) + 1;
    return text.slice(0, from) + `$${number}`.padEnd(to - from) + text.slice(to);
  }, statement);
  return { sql, params: used.map((parameter) => paramOf(parameter) ?? null) };
}

/** Parameters from a document, which may hold anything. */
export function readParameters(stored: unknown): Parameter[] {
  return (Array.isArray(stored) ? (stored as unknown[]) : []).flatMap((one) => {
    const { name, type, value, choices } = Object(one) as Record<string, unknown>;
    if (typeof name !== "string") return [];
    return {
      name,
      type: PARAMETER_TYPES.find((known) => known === type) ?? "text",
      value: typeof value === "string" ? value : "",
      choices: Array.isArray(choices) ? choices.filter((choice) => typeof choice === "string") : undefined,
    };
  });
}
