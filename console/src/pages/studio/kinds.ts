import {
  Braces,
  Code,
  Columns3,
  CopyMinus,
  DatabaseZap,
  EyeOff,
  Funnel,
  type LucideIcon,
  Merge,
  Puzzle,
  Sigma,
  SquareTerminal,
  Table2,
} from "lucide-react";
import type { Tone } from "../../ui";
import { t } from "./messages";
import type { Kind, Step } from "./model/canvas";
import type { Blueprint } from "./model/edit";

/** How each kind of step looks, and the settings that a new one has. */
export const KINDS: Record<Kind, { icon: LucideIcon; tone: Tone; settings?: unknown }> = {
  source: { icon: Table2, tone: "accent" },
  filter: { icon: Funnel, tone: "purple", settings: { rules: [{}] } },
  columns: { icon: Columns3, tone: "purple" },
  join: { icon: Merge, tone: "purple", settings: { keys: [{}] } },
  aggregate: { icon: Sigma, tone: "purple", settings: { measures: [{}] } },
  deduplicate: { icon: CopyMinus, tone: "purple" },
  mask: { icon: EyeOff, tone: "purple", settings: { rules: [{ first: 1, last: 1 }] } },
  sql: { icon: SquareTerminal, tone: "warning", settings: { sql: "SELECT *\nFROM input" } },
  python: {
    icon: Code,
    tone: "warning",
    settings: { outputs: [{ name: "result", type: "STRING" }], code: 'return {"result": str(row)}' },
  },
  javascript: {
    icon: Braces,
    tone: "warning",
    settings: {
      outputs: [{ name: "result", type: "STRING" }],
      code: 'return { result: Object.values(row).join(" ") };',
    },
  },
  template: { icon: Puzzle, tone: "neutral" },
  target: { icon: DatabaseZap, tone: "success" },
};

export const blueprintOf = (kind: Kind): Blueprint => ({
  kind,
  name: t.kinds[kind],
  settings: KINDS[kind].settings,
});

/** A step's settings in a few words. */
export function summaryOf(step: Step): string {
  switch (step.kind) {
    case "source":
      return step.settings.table;
    case "filter": {
      const { match, rules, sql } = step.settings;
      const told = rules.map(
        ({ column, test, value }) =>
          `${column} ${t.tests[test]} ${test === "null" || test === "present" ? "" : value}`,
      );
      return match === "sql" ? sql : told.join(", ");
    }
    case "columns":
      return (
        [...step.settings.computed.map(({ name }) => `+ ${name}`), ...step.settings.keep].join(", ") ||
        t.allColumns
      );
    case "join":
      return `${t.joins[step.settings.type]} · ${step.settings.keys.map(({ left }) => left).join(", ")}`;
    case "aggregate":
      return step.settings.groups.length > 0
        ? t.by(step.settings.groups.map(({ column }) => column).join(", "))
        : t.oneRow;
    case "deduplicate":
      return step.settings.keys.length > 0 ? t.by(step.settings.keys.join(", ")) : t.wholeRows;
    case "mask":
      return step.settings.rules.map(({ column }) => column).join(", ");
    case "sql":
      return step.settings.sql.slice(0, 200);
    case "template":
      return step.settings.values.flatMap(({ texts }) => texts).join(", ") || step.settings.name;
    case "target":
      return `${t.writes[step.settings.write]} · ${step.settings.table}`;
    default:
      return step.settings.outputs.map(({ name }) => `+ ${name}`).join(", ");
  }
}
