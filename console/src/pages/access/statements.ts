/** The SQL of the forms of access. Each function gives null while its form lacks something. */
import { joinName, onClause, quoteName, quoteText, type Securable, splitName } from "../../api";

const DATA = ["SELECT", "INSERT", "UPDATE", "DELETE"];
const MANAGE = ["ALTER", "DROP"];
const IN_NAMESPACE = [...DATA, "CREATE", ...MANAGE, "READ VOLUME", "WRITE VOLUME", "EXECUTE"];

/** By the type of the object, what can be granted on it. */
export const PRIVILEGES: Record<string, string[]> = {
  table: [...DATA, ...MANAGE],
  view: ["SELECT", ...MANAGE],
  namespace: IN_NAMESPACE,
  volume: ["READ VOLUME", "WRITE VOLUME", ...MANAGE],
  job: ["EXECUTE", ...MANAGE],
  "job group": ["USAGE", ...MANAGE],
  pipe: ["INSERT", ...MANAGE],
  function: ["EXECUTE", ...MANAGE],
  endpoint: ["EXECUTE", ...MANAGE],
  alert: MANAGE,
  "alert channel": ["USAGE", ...MANAGE],
  storage: ["USAGE"],
  catalog: [...DATA, "CREATE", ...MANAGE],
  lake: [
    ...IN_NAMESPACE,
    ...["CREATE JOB", "CREATE ALERT", "CREATE PIPE", "CREATE ENDPOINT", "CREATE CATALOG", "CREATE STORAGE"],
    ...["READ FILES", "WRITE FILES", "LOCATION", "REGISTER TABLE", "RUN PYTHON", "JOIN CLUSTER"],
  ],
};

/** These reach what no policy guards. */
export const AS_GOOD_AS_ADMIN = ["RUN PYTHON", "JOIN CLUSTER"];

export const LEVELS = ["L0", "L1", "L2", "L3", "L4", "L5"];

const names = (all: readonly string[]) => all.map(quoteName).join(", ");
const tableName = (table: string) => joinName(splitName(table.trim()));
const reasonClause = (reason: string) => (reason.trim() ? ` REASON ${quoteText(reason.trim())}` : "");

export interface Privileges extends Securable {
  privileges: string[];
  /** `SELECT` is on these alone, if there are any. */
  columns: string[];
}

/** Whether the name has all its parts. */
export function isNamed({ type, name }: Securable): boolean {
  return type === "lake" || splitName(name.trim()).every(Boolean);
}

function privilegesOn({ type, name, privileges, columns }: Privileges): string | null {
  const chosen = (PRIVILEGES[type] ?? []).filter((privilege) => privileges.includes(privilege));
  if (!chosen.length || !isNamed({ type, name })) return null;
  const spell = (privilege: string) =>
    privilege === "SELECT" && type === "table" && columns.length ? `SELECT (${names(columns)})` : privilege;
  return `${chosen.map(spell).join(", ")} ON ${onClause({ type, name: name.trim() })}`;
}

export function grantSql(form: Privileges & { grantee: string }): string | null {
  const what = privilegesOn(form);
  return what && form.grantee.trim() ? `GRANT ${what} TO ${quoteName(form.grantee.trim())}` : null;
}

export interface Grant {
  grantee: string;
  /** As SQL spells it, with its column if it has one, or MEMBER for a role. */
  privilege: string;
  object_type: string;
  object_name: string;
  granted_by: string | null;
  expires_at: number | null;
}

export function revokeSql({ grantee, privilege, object_type: type, object_name: name }: Grant): string {
  const what = type === "role" ? `ROLE ${quoteName(name)}` : `${privilege} ON ${onClause({ type, name })}`;
  return `REVOKE ${what} FROM ${quoteName(grantee)}`;
}

export function requestSql(form: Privileges & { days: string; reason: string }): string | null {
  const what = privilegesOn(form);
  return what && `REQUEST ${what} FOR ${Number(form.days)} DAYS${reasonClause(form.reason)}`;
}

/** Without `days`, an approval lasts as long as was asked. */
export function answerSql(id: number, approves: boolean, form: { days: string; reason: string }): string {
  const span = approves && form.days ? ` FOR ${Number(form.days)} DAYS` : "";
  return `${approves ? "APPROVE" : "DENY"} REQUEST ${id}${span}${reasonClause(form.reason)}`;
}

export type PrincipalKind = "user" | "role";

export function principalSql(
  kind: PrincipalKind,
  { name, clearance, roles }: { name: string; clearance: string; roles: string[] },
  password = "",
): string | null {
  if (!name.trim()) return null;
  const who = quoteName(name.trim());
  const clauses = [
    `CREATE ${kind.toUpperCase()} ${who}`,
    password && `PASSWORD ${quoteText(password)}`,
    clearance !== "L0" && `CLEARANCE ${clearance}`,
  ];
  const create = clauses.filter(Boolean).join(" ");
  return roles.length ? `BEGIN;\n${create};\nGRANT ROLE ${names(roles)} TO ${who};\nCOMMIT;` : create;
}

export function passwordSql(user: string, password: string | null): string {
  return `ALTER USER ${quoteName(user)} PASSWORD ${password === null ? "NULL" : quoteText(password)}`;
}

export function tokenSql({ user, days, comment }: { user: string; days: string; comment: string }): string {
  const clauses = [
    `CREATE TOKEN FOR ${quoteName(user)}`,
    days && `EXPIRES IN ${Number(days)} DAYS`,
    comment.trim() && `COMMENT ${quoteText(comment.trim())}`,
  ];
  return clauses.filter(Boolean).join(" ");
}

export interface PolicyForm {
  table: string;
  name: string;
  /** Users and roles, with commas between them. */
  to: string;
  condition: string;
}

/** A condition that the user wrote, in parentheses that a comment on its last line cannot swallow. */
export function parenthesized(condition: string): string {
  return `(${condition.trim()}${condition.includes("--") ? "\n" : ""})`;
}

export function policySql({ table, name, to, condition }: PolicyForm, replaces: boolean): string | null {
  if (![table, name, condition].every((text) => text.trim())) return null;
  const grantees = to
    .split(",")
    .map((grantee) => grantee.trim())
    .filter(Boolean);
  const head = `CREATE ${replaces ? "OR REPLACE " : ""}ROW POLICY ${quoteName(name.trim())} ON ${tableName(table)}`;
  return `${head}${grantees.length ? ` TO ${names(grantees)}` : ""}\nUSING ${parenthesized(condition)}`;
}

/** `column` is one of `columns`, or else the dotted path of a struct's field. */
export function alterColumnSql(table: string, column: string, columns: readonly string[]): string {
  const path = columns.includes(column) ? [column] : splitName(column);
  return `ALTER TABLE ${tableName(table)} ALTER COLUMN ${joinName(path)}`;
}

export interface MaskForm {
  table: string;
  column: string;
  level: string;
  /** A function or an expression. Empty for none. */
  mask: string;
}

/** `before` is the mask that the column has. A mask that is left as it is shown is not set again. */
export function classifySql(
  form: MaskForm,
  columns: readonly string[],
  before: string | null,
): string | null {
  if (!form.table.trim() || !form.column.trim()) return null;
  const alter = alterColumnSql(form.table, form.column, columns);
  const [classify, mask] = [`${alter} SET CLASSIFICATION ${form.level}`, form.mask.trim()];
  if (mask === (before ?? "")) return classify;
  return mask ? `${classify} MASK WITH ${mask}` : `${classify};\n${alter} DROP MASK;`;
}
