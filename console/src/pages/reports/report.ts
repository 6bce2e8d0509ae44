/** A report: tiles that flow through a grid, and the parameters of their queries. */
import type { Target } from "../../ui";
import { type Parameter, parametersOf, readParameters } from "../sql/parameters";
import { parseBody, type Query, readQuery, textOr } from "../sql/query";
import { withoutSecrets } from "../sql/secrets";

export const REPORT_KIND = "report";
export const COLUMNS = 12;
export const WIDTHS = { least: 2, most: COLUMNS };
export const HEIGHTS = { least: 1, most: 12 };

/** A tile holds a copy of its query, so sharing a report shares all that it needs, and no more. */
export interface Tile extends Omit<Query, "parameters"> {
  id: string;
  kind: "chart" | "table" | "text";
  title: string;
  text: string;
  /** In the grid's columns and rows. */
  width: number;
  height: number;
}

export interface Report {
  description: string;
  parameters: Parameter[];
  tiles: Tile[];
}

export const EMPTY_REPORT: Report = { description: "", parameters: [], tiles: [] };

export const within = (size: number, { least, most }: typeof WIDTHS) =>
  Math.min(most, Math.max(least, Math.round(size)));

function readTile(stored: unknown, place: number): Tile {
  const fields = Object(stored) as Record<string, unknown>;
  const { sql, namespace, chart } = readQuery(fields);
  const size = (value: unknown, otherwise: number) => (typeof value === "number" ? value : otherwise);
  return {
    id: String(place),
    kind: fields.kind === "chart" || fields.kind === "text" ? fields.kind : "table",
    title: textOr(fields.title),
    text: textOr(fields.text),
    sql,
    namespace,
    chart,
    width: within(size(fields.width, 6), WIDTHS),
    height: within(size(fields.height, 5), HEIGHTS),
  };
}

/** From a document's body, which may hold anything. */
export function readReport(body: string): Report {
  const { description, parameters, tiles } = parseBody(body);
  return {
    description: textOr(description),
    parameters: readParameters(parameters),
    tiles: Array.isArray(tiles) ? tiles.map(readTile) : [],
  };
}

/** Those that its tiles use, in order. */
export function usedParameters({ tiles, parameters }: Report): Parameter[] {
  const used = tiles.flatMap((tile) => (tile.kind === "text" ? [] : parametersOf(tile.sql, parameters)));
  return [...new Map(used.map((parameter) => [parameter.name, parameter])).values()];
}

export function reportBody(report: Report): string {
  const tiles = report.tiles.map(({ kind, title, width, height, text, sql, namespace, chart }) => ({
    kind,
    title,
    width,
    height,
    ...(kind === "text" ? { text } : { sql: withoutSecrets(sql), namespace, chart }),
  }));
  return JSON.stringify({ description: report.description, parameters: usedParameters(report), tiles });
}

const nextId = ({ tiles }: Report) => String(Math.max(-1, ...tiles.map(({ id }) => Number(id))) + 1);

/** A tile that is not in the report yet. Without a query it is one of text. */
export function newTile(report: Report, title = "", query?: Query): Tile {
  const { sql, namespace, chart } = query ?? readQuery({});
  const kind = !query ? "text" : chart ? "chart" : "table";
  return fitted({ id: nextId(report), kind, title, text: "", sql, namespace, chart, width: 0, height: 0 });
}

/** With the size that its kind starts at. */
export function fitted(tile: Tile): Tile {
  if (tile.kind === "text") return { ...tile, width: COLUMNS, height: 1 };
  const numbers = tile.kind === "chart" && tile.chart?.kind === "number" ? tile.chart.y.length || 1 : 0;
  return numbers > 0
    ? { ...tile, width: Math.min(COLUMNS, 3 * numbers), height: 2 }
    : { ...tile, width: 6, height: 5 };
}

/** Adds or replaces a tile. The report's own definitions of parameters win over those that come with it. */
export function withTile(report: Report, tile: Tile, brought: Parameter[] = []): Report {
  const own = usedParameters(report);
  const parameters = [...own, ...brought.filter(({ name }) => !own.some((known) => known.name === name))];
  const isNew = !report.tiles.some(({ id }) => id === tile.id);
  const tiles = isNew
    ? [...report.tiles, tile]
    : report.tiles.map((old) => (old.id === tile.id ? tile : old));
  return { ...report, parameters, tiles };
}

export function withTileAt(report: Report, id: string, place: number): Report {
  const others = report.tiles.filter((tile) => tile.id !== id);
  return {
    ...report,
    tiles: others.toSpliced(Math.max(0, place), 0, ...report.tiles.filter((tile) => tile.id === id)),
  };
}

export const reportTarget = ({ owner, name }: { owner: string; name: string }, mode?: "edit"): Target => ({
  to: "/reports/$owner/$name/{-$mode}",
  params: { owner, name, mode },
});
