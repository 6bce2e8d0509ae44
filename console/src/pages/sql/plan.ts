/** What `EXPLAIN FORMAT JSON` gives, and what of it a person wants to see first. */

export interface Operator {
  name: string;
  detail: string;
  inputs: number[];
  rows: number | null;
  time_ms: number | null;
  metrics: Record<string, number>;
}

export interface Plan {
  operators: Operator[];
  rows: number | null;
  notes: string;
}

export type Role =
  | "scan"
  | "join"
  | "group"
  | "sort"
  | "filter"
  | "project"
  | "window"
  | "limit"
  | "union"
  | "exchange"
  | "other";

const ROLES: [RegExp, Role][] = [
  [/DataSource|Scan|Memory|Values|Placeholder/, "scan"],
  [/Join/, "join"],
  [/Group|Aggregate/, "group"],
  [/Repartition|Coalesce|PreservingMerge|Cooperative/, "exchange"],
  [/Sort/, "sort"],
  [/Filter/, "filter"],
  [/Projection/, "project"],
  [/Window/, "window"],
  [/Limit/, "limit"],
  [/Union|Interleave/, "union"],
];

export const roleOf = ({ name }: Operator): Role =>
  ROLES.find(([pattern]) => pattern.test(name))?.[1] ?? "other";

/** The detail's `key=value` parts, without the places of columns. Commas within brackets do not part them. */
export function propertiesOf({ detail }: Operator): [string, string][] {
  const parts: [string, string][] = [];
  let [depth, start] = [0, 0];
  for (let at = 0; at <= detail.length; at++) {
    const next = detail.charAt(at);
    depth += next !== "" && "([{".includes(next) ? 1 : next !== "" && ")]}".includes(next) ? -1 : 0;
    if (next !== "" && (depth > 0 || !/^, \w+=/.test(detail.slice(at, at + 40)))) continue;
    const [, key = "", value = ""] = /^(?:(\w+)=)?(.*)$/s.exec(detail.slice(start, at).trim()) ?? [];
    if (value !== "") parts.push([key, value.replace(/@\d+/g, "").replace(/^\[(.*)\]$/s, "$1")]);
    start = at + 1;
  }
  return parts;
}

/** The one property that tells most: the table, the keys or the condition. */
export function gistOf(operator: Operator): string {
  const properties = propertiesOf(operator);
  const telling = [
    "source",
    "batch_generators",
    "on",
    "keys",
    "gby",
    "calls",
    "aggr",
    "",
    "expr",
    "filter",
    "fetch",
    "partitioning",
  ];
  const found = telling
    .map((wanted) => properties.find(([key, value]) => key === wanted && value !== ""))
    .find(Boolean);
  return found?.[1] ?? operator.detail;
}

/** The places of the operators to draw, each with those that it reads from. Quick exchanges and projections are passed over. */
export function outline({ operators }: Plan, showsAll: boolean): Map<number, number[]> {
  const total = operators.reduce((sum, { time_ms }) => sum + (time_ms ?? 0), 0);
  const through = (place: number): number => {
    const operator = operators[place];
    const isSlight =
      operator && ["exchange", "project"].includes(roleOf(operator)) && (operator.time_ms ?? 0) <= total / 20;
    const [only, other] = operator?.inputs ?? [];
    return !showsAll && isSlight && only !== undefined && other === undefined ? through(only) : place;
  };
  const drawn = new Map([[through(0), [] as number[]]]);
  for (const [place, inputs] of drawn) {
    inputs.push(...(operators[place]?.inputs.map(through) ?? []));
    for (const input of inputs) if (!drawn.has(input)) drawn.set(input, []);
  }
  return drawn;
}
