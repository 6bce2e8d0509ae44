/** A query with all that is saved with it, as a tab, a saved query and a report's tile each hold one. */
import { type ChartSpec, readChartSpec } from "../../chart/spec";
import { type Parameter, parametersOf, readParameters } from "./parameters";
import { withoutSecrets } from "./secrets";

export const QUERY_KIND = "query";
export const DEFAULT_NAMESPACE = "default";

export interface Query {
  sql: string;
  /** Where its bare names lead, as SQL spells it. */
  namespace: string;
  parameters: Parameter[];
  chart?: ChartSpec;
}

/** What a document's body holds, or nothing if that is not JSON. */
export function parseBody(body: string): Record<string, unknown> {
  try {
    return Object(JSON.parse(body)) as Record<string, unknown>;
  } catch {
    return {};
  }
}

export const textOr = (value: unknown, otherwise = "") => (typeof value === "string" ? value : otherwise);

export function readQuery({ sql, namespace, parameters, chart }: Record<string, unknown>): Query {
  return {
    sql: textOr(sql).replace(/\r\n?/g, "\n"),
    namespace: textOr(namespace, DEFAULT_NAMESPACE),
    parameters: readParameters(parameters),
    chart: readChartSpec(chart),
  };
}

export function queryBody({ sql, namespace, parameters, chart }: Query): string {
  return JSON.stringify(
    readQuery({ sql: withoutSecrets(sql), namespace, parameters: parametersOf(sql, parameters), chart }),
  );
}
