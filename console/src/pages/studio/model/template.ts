import { fieldOf, list, oneOf, parseJson, shape, text } from "./readers";

/** The kind of document that holds a template. */
export const TEMPLATE_KIND = "operator";

export const PARAMETER_TYPES = [
  "column",
  "columns",
  "name",
  "number",
  "text",
  "date",
  "boolean",
  "table",
] as const;

export const readParameter = shape({ name: text, type: oneOf(PARAMETER_TYPES), label: text, initial: text });

/** A user's operator: a query of `input`, and perhaps `input2`, in which `{{name}}` stands for a parameter. */
export const readTemplate = shape({ description: text, sql: text, parameters: list(readParameter) });

export type Parameter = ReturnType<typeof readParameter>;
export type Template = ReturnType<typeof readTemplate>;

/** A template as the lake lists it. */
export interface NamedTemplate extends Template {
  name: string;
  owner: string;
}

export function parseTemplate(body: string): Template | null {
  const json = parseJson(body);
  return typeof fieldOf(json, "sql") === "string" ? readTemplate(json) : null;
}
