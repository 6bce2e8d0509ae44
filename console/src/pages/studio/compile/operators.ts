/** One step as a query of its inputs. */
import { quoteName, quoteText } from "../../../api/names";
import type { Column, Settings, Step } from "../model/canvas";
import { unusedName } from "../model/edit";
import { bracketed, fragment, indented, inputName, verbOfQuery } from "./fragment";
import { masked } from "./mask";
import { Problem, say, Unfinished } from "./problem";
import { fillTemplate } from "./template";
import {
  chosen,
  columnIn,
  inWindow,
  isTemporal,
  literalFor,
  newName,
  sameName,
  select,
  spelled,
  tableName,
  typeName,
} from "./values";

/** What a step reads: its name in SQL, and its columns. */
export interface Relation {
  name: string;
  columns: readonly Column[];
}

export interface Compiled {
  query: string;
  /** The statement that defines the function which the query calls. */
  definition?: string;
}

/** A script's result, until its fields become columns. */
const RESULT = "__result";

function source({ table, columns, windowColumn }: Settings<"source">, own: readonly Column[]): string {
  const results = columns.length > 0 ? spelled(chosen(own, columns)) : ["*"];
  const condition = windowColumn && `\nWHERE ${inWindow(columnIn(own, windowColumn))}`;
  return `${select(results)}\nFROM ${tableName(table)}${condition}`;
}

function rule({ column: name, test, value }: Settings<"filter">["rules"][number], input: Relation): string {
  const column = columnIn(input.columns, name);
  const own = quoteName(column.name);
  const text = column.type === "STRING" ? own : `CAST(${own} AS STRING)`;
  switch (test) {
    case "null":
      return `${own} IS NULL`;
    case "present":
      return `${own} IS NOT NULL`;
    case "in":
      return `${own} IN (${value
        .split(",")
        .map((item) => literalFor(column, item.trim()))
        .join(", ")})`;
    case "contains":
      return `contains(${text}, ${quoteText(value)})`;
    case "starts":
      return `startswith(${text}, ${quoteText(value)})`;
    default:
      return `${own} ${test} ${literalFor(column, value)}`;
  }
}

function filter({ match, rules, sql }: Settings<"filter">, input: Relation): string {
  if (match !== "sql" && rules.length === 0) throw new Unfinished(say.condition);
  const joint = match === "all" ? " AND " : " OR ";
  const condition =
    match === "sql" ? bracketed(fragment(sql)) : rules.map((own) => rule(own, input)).join(joint);
  return `SELECT *\nFROM ${input.name}\nWHERE ${condition}`;
}

/** A computed column takes the place of one of its name. */
function columns({ keep, computed }: Settings<"columns">, input: Relation): string {
  const results = chosen(input.columns, keep).map(({ name }) => ({ name, sql: quoteName(name) }));
  const kept = [...results];
  for (const { name, sql } of computed) {
    const [alias, place] = [
      newName(name),
      results.findIndex((own) => kept.includes(own) && sameName(own.name, name)),
    ];
    results[place < 0 ? results.length : place] = { name, sql: `${bracketed(fragment(sql))} AS ${alias}` };
  }
  return `${select(results.map(({ sql }) => sql))}\nFROM ${input.name}`;
}

/** A key of one name on both sides appears once. Any other name that the left has gets `_2` on the right. */
function join({ type, keys, take }: Settings<"join">, left: Relation, right: Relation): string {
  if (keys.length === 0 || keys.some((key) => !key.left || !key.right)) throw new Unfinished(say.joinKey);
  const pairs = keys.map(
    (key) => [columnIn(left.columns, key.left).name, columnIn(right.columns, key.right).name] as const,
  );
  const isShared = (name: string) => pairs.some(([l, r]) => sameName(l, name) && sameName(r, name));
  const results = left.columns.map(({ name }) => {
    const own = quoteName(name);
    return isShared(name) && (type === "right" || type === "full")
      ? `coalesce(l.${own}, r.${own}) AS ${own}`
      : `l.${own}`;
  });
  const isTest = type === "semi" || type === "anti";
  const names = left.columns.map(({ name }) => name);
  for (const { name } of isTest ? [] : chosen(right.columns, take).filter((own) => !isShared(own.name))) {
    const free = unusedName(name, names, "_");
    names.push(free);
    results.push(`r.${quoteName(name)}${free === name ? "" : ` AS ${quoteName(free)}`}`);
  }
  const condition = pairs.map(([l, r]) => `l.${quoteName(l)} = r.${quoteName(r)}`).join(" AND ");
  const how = `${isTest ? "LEFT " : ""}${type.toUpperCase()} JOIN`;
  return `${select(results)}\nFROM ${left.name} AS l\n${how} ${right.name} AS r ON ${condition}`;
}

/** The name of a measure that the user has not named. */
export function measureName({ measure, column }: Settings<"aggregate">["measures"][number]): string {
  return measure === "rows" ? "row_count" : `${measure}_${column}`;
}

function aggregate({ groups, measures }: Settings<"aggregate">, input: Relation): string {
  if (groups.length + measures.length === 0) throw new Unfinished(say.measure);
  const keys = groups.map(({ column, grain }) => {
    const { name, type } = columnIn(input.columns, column);
    if (grain === "value") return quoteName(name);
    if (!isTemporal(type)) throw new Problem(say.notTime(name));
    const start = `date_trunc('${grain}', ${quoteName(name)})`;
    return `${grain === "hour" ? start : `CAST(${start} AS DATE)`} AS ${quoteName(`${name}_${grain}`)}`;
  });
  const totals = measures.map((own) => {
    const of = own.measure === "rows" ? "*" : quoteName(columnIn(input.columns, own.column).name);
    const call =
      own.measure === "distinct"
        ? `count(DISTINCT ${of})`
        : `${own.measure === "rows" ? "count" : own.measure}(${of})`;
    return `${call} AS ${quoteName(own.name || measureName(own))}`;
  });
  const grouping = keys.length > 0 ? `\nGROUP BY ${keys.map((_, place) => place + 1).join(", ")}` : "";
  return `${select([...keys, ...totals])}\nFROM ${input.name}${grouping}`;
}

function deduplicate({ keys, by, keep }: Settings<"deduplicate">, input: Relation): string {
  if (keys.length === 0) return `SELECT DISTINCT *\nFROM ${input.name}`;
  const key = spelled(chosen(input.columns, keys)).join(", ");
  if (by === "") throw new Unfinished(say.order);
  const order = `${quoteName(columnIn(input.columns, by).name)} ${keep === "greatest" ? "DESC" : "ASC"} NULLS LAST`;
  return `SELECT *\nFROM ${input.name}\nQUALIFY row_number() OVER (PARTITION BY ${key} ORDER BY ${order}) = 1`;
}

function mask({ rules }: Settings<"mask">, input: Relation): string {
  if (rules.length === 0) throw new Unfinished(say.mask);
  const changes = rules.map((own, place) => {
    const column = columnIn(input.columns, own.column);
    if (rules.slice(0, place).some((other) => sameName(other.column, own.column)))
      throw new Problem(say.twice(own.column));
    return `${masked(column, own)} AS ${quoteName(column.name)}`;
  });
  return `SELECT * REPLACE (\n  ${changes.join(",\n  ")}\n)\nFROM ${input.name}`;
}

function written(sql: string, inputs: readonly (Relation | undefined)[]): string {
  const query = fragment(sql);
  const named = inputs.flatMap((input, port) =>
    input ? [`${inputName(port)} AS (SELECT * FROM ${input.name})`] : [],
  );
  const body = verbOfQuery(query) === "WITH" ? `SELECT * FROM (\n${indented(query)}\n)` : query;
  return named.length > 0 ? `WITH ${named.join(", ")}\n${body}` : body;
}

/** The code becomes a temporary function, so that it runs inside the job's one commit, and lineage passes through it. */
function script({ kind, settings }: Step<"python" | "javascript">, input: Relation, name: string): Compiled {
  const { over, reads, outputs, code } = settings;
  if (outputs.length === 0) throw new Unfinished(say.output);
  const given = chosen(input.columns, reads);
  const struct = (fields: readonly Column[]) => {
    const own = `STRUCT<${fields.map((field) => `${newName(field.name)}: ${typeName(field.type)}`).join(", ")}>`;
    return over === "row" ? own : `ARRAY<${own}>`;
  };
  const definition =
    `CREATE TEMPORARY FUNCTION ${name}(${over} ${struct(given)})\nRETURNS ${struct(outputs)}\n` +
    `LANGUAGE ${kind.toUpperCase()} NOT DETERMINISTIC AS ${quoteText(code)}`;
  const row = `named_struct(${given.map((own) => `${quoteText(own.name)}, ${quoteName(own.name)}`).join(", ")})`;
  const made = spelled(outputs).map((own) => `${RESULT}.${own} AS ${own}`);
  if (over === "rows") {
    const all = `SELECT collect_list(${row}) AS all_rows FROM ${input.name}`;
    return {
      definition,
      query: `${select(made)}\nFROM (SELECT explode(${name}(all_rows)) AS ${RESULT} FROM (${all}))`,
    };
  }
  const kept = input.columns.filter((own) => !outputs.some((output) => sameName(output.name, own.name)));
  const from = `(SELECT *, ${name}(${row}) AS ${RESULT} FROM ${input.name})`;
  return { definition, query: `${select([...spelled(kept), ...made])}\nFROM ${from}` };
}

/**
 * `inputs` has an entry for each port, `table` holds a source's own columns, and `name` is free for a function.
 * A target's query is of the rows that it would write.
 */
export function compileStep(
  step: Step,
  inputs: readonly (Relation | undefined)[],
  table: readonly Column[],
  name: string,
): Compiled {
  if (step.kind === "source") return { query: source(step.settings, table) };
  if (step.kind === "sql") return { query: written(step.settings.sql, inputs) };
  if (inputs.includes(undefined)) throw new Unfinished(inputs.length > 1 ? say.connectBoth : say.connect);
  const [first, second] = inputs as [Relation, Relation];
  switch (step.kind) {
    case "template":
      return {
        query: written(
          fillTemplate(
            step.settings,
            inputs.flatMap((own) => own?.columns ?? []),
          ),
          inputs,
        ),
      };
    case "filter":
      return { query: filter(step.settings, first) };
    case "columns":
      return { query: columns(step.settings, first) };
    case "join":
      return { query: join(step.settings, first, second) };
    case "aggregate":
      return { query: aggregate(step.settings, first) };
    case "deduplicate":
      return { query: deduplicate(step.settings, first) };
    case "mask":
      return { query: mask(step.settings, first) };
    case "target":
      return { query: `SELECT *\nFROM ${first.name}` };
    default:
      return script(step, first, name);
  }
}
