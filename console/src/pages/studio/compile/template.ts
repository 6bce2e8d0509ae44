/** Filling a template. A value becomes one literal or one quoted name, and so can never be read as SQL. */
import { quoteName, quoteText } from "../../../api/names";
import { tokenize } from "../../../editor/tokens";
import type { Column, Settings } from "../model/canvas";
import type { Parameter } from "../model/template";
import { fragment, replaced, verbOfQuery } from "./fragment";
import { Problem, say, Unfinished } from "./problem";
import { columnIn, dateLiteral, flagLiteral, numberLiteral, tableName } from "./values";

/** Each `{{name}}` outside strings, quoted names and comments. */
export function placeholdersOf(sql: string): { name: string; from: number; to: number }[] {
  const tokens = tokenize(sql);
  return tokens.flatMap(({ kind, text: name }, at) => {
    const [first, second, , third, last] = [-2, -1, 0, 1, 2].map((by) => tokens[at + by]);
    if (kind !== "word" || !first || !last) return [];
    const marks = [first.text, second?.text, third?.text, last.text].join(" ");
    return marks === "{ { } }" ? [{ name, from: first.from, to: last.to }] : [];
  });
}

/** Throws what would keep every use of this SQL from working. */
export function checkTemplate(sql: string): void {
  verbOfQuery(fragment(sql));
}

export function valuesOf({ values }: Settings<"template">, { name, initial, type }: Parameter): string[] {
  const given = values.find((value) => value.name === name)?.texts;
  return given ?? (initial ? [initial] : type === "boolean" ? ["false"] : []);
}

function valueSql({ name, label, type }: Parameter, texts: string[], columns: readonly Column[]): string {
  const [text = ""] = texts;
  if (text === "" && type !== "text") throw new Unfinished(say.value(label || name));
  const column = (own: string) => quoteName(columnIn(columns, own).name);
  const spellings = {
    column,
    columns: () => texts.map(column).join(", "),
    name: quoteName,
    number: numberLiteral,
    text: quoteText,
    date: dateLiteral,
    boolean: flagLiteral,
    table: tableName,
  };
  return spellings[type](text);
}

/** `columns` are those of all its inputs. */
export function fillTemplate(settings: Settings<"template">, columns: readonly Column[]): string {
  const { sql, parameters } = settings.template;
  const changes = placeholdersOf(sql).map(({ name, from, to }) => {
    const parameter = parameters.find((own) => own.name === name);
    if (!parameter) throw new Problem(say.undeclared(name));
    // Next to a letter or a quote, a value would become a part of another token, such as r'…'.
    const gap = (at: number) => (/^[\s(),.]?$/.test(sql.charAt(at)) ? "" : " ");
    return {
      from,
      to,
      text: gap(from - 1) + valueSql(parameter, valuesOf(settings, parameter), columns) + gap(to),
    };
  });
  return replaced(sql, changes);
}
