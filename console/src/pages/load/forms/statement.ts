/** From a form's values to its statement, as it is run, as it is shown, and as a draft may keep it. */
import { joinName, quoteName, quoteText, splitName } from "../../../api/names";

/** By field. `name`, `table`, `from`, `query` and `more` are the statement's own, and the others are options. */
export type Values = Record<string, string>;

export type Option = [name: string, value: string];

const STARS = "********";
const SECRET_NAME = /pass(word|wd)|secret|token|credential|access[-_.]key|tls[-_]key|sig(nature)?$/i;

/** An option that names a variable holds no secret. */
const isSecret = (name: string) => SECRET_NAME.test(name) && !/[-_]env$/i.test(name);

/** An address with stars for the password and the secret parameters in it. */
function starred(value: string): string {
  return value
    .replace(/^([^:]*:\/\/[^:]*:).*@/, `$1${STARS}@`)
    .replace(/([?&;])([^?&;=]+)=[^&;]*/g, (pair, mark: string, name: string) =>
      isSecret(name) ? `${mark}${name}=${STARS}` : pair,
    );
}

export const hidden = ([name, value]: Option): Option => [name, isSecret(name) ? STARS : starred(value)];

const optionOf = (line: string): Option | null => {
  const [, name, value] = /^\s*'?([^=']+?)'?\s*=\s*(.*?)\s*$/.exec(line) ?? [];
  return name && value ? [name, /^'([^']*)',?$/.exec(value)?.[1] ?? value] : null;
};

/** Lines of `name = value`. The first that is no such line is `bad`. */
export function readOptions(text = ""): { options: Option[]; bad?: number } {
  const lines = text.split("\n");
  const bad = lines.findIndex((line) => line.trim() && !optionOf(line));
  const options = lines
    .slice(0, bad < 0 ? undefined : bad)
    .map(optionOf)
    .filter((option) => option !== null);
  return { options, bad: bad < 0 ? undefined : bad + 1 };
}

/** The values without any that holds a secret, or is on its way to one. */
export function forDraft(values: Values): Values {
  // In `postgres://ana:hunt`, what is no port is the start of a password.
  const isOpen = (option: Option) =>
    hidden(option)[1] === option[1] && !/:\/\/[^/:[]*:\d*[^\d/,?]/.test(option[1]);
  const { more = "", query = "", ...fields } = values;
  // What follows a line that is no option may be the rest of a key that was pasted.
  const lines = more
    .split("\n")
    .slice(0, (readOptions(more).bad ?? Infinity) - 1)
    .filter((line) => [optionOf(line)].every((option) => option && isOpen(option)));
  return { ...Object.fromEntries(Object.entries(fields).filter(isOpen)), more: lines.join("\n"), query };
}

/** The options of these fields that have a value, and then the user's own lines. */
export function optionsOf(fields: readonly string[], values: Values): Option[] {
  const given = fields.map((name): Option => [
    name,
    (isSecret(name) ? values[name] : values[name]?.trim()) ?? "",
  ]);
  return [...given.filter(([, value]) => value), ...readOptions(values.more).options];
}

function withOptions(options: readonly Option[]): string {
  const lines = options.map(([name, value]) => `  ${quoteText(name)} = ${quoteText(value)}`);
  return lines.length ? ` WITH (\n${lines.join(",\n")}\n)` : "";
}

const nameOr = (typed: string | undefined, blank: string) => quoteName(typed?.trim() || blank);
const pathOr = (typed: string | undefined, blank: string) => joinName(splitName(typed?.trim() || blank));

export function createCatalog(type: string, values: Values, options: readonly Option[]): string {
  return `CREATE CATALOG ${nameOr(values.name, "name")}${withOptions([["type", type], ...options])}`;
}

export function createPipe(source: string, values: Values, options: readonly Option[]): string {
  const table = pathOr(values.table, "namespace.name");
  const ends: Record<string, string> = {
    table: `INTO ${table}\nFROM TABLE ${pathOr(values.from, "namespace.source")}`,
    catalog: `INTO ${pathOr(values.namespace, "namespace")}\nFROM CATALOG ${nameOr(values.catalog, "name")}`,
    publish: `INTO KAFKA\nFROM TABLE ${pathOr(values.from, "namespace.source")}`,
  };
  const query = source === "catalog" || source === "publish" ? "" : values.query?.trim();
  const route = ends[source] ?? `INTO ${table}\nFROM ${source.toUpperCase()}`;
  return `CREATE PIPE ${nameOr(values.name, "name")}\n${route}${withOptions(options)}${query ? `\nAS ${query}` : ""}`;
}
