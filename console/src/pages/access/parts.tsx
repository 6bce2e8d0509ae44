import { Link } from "@tanstack/react-router";
import { joinName, type Securable, splitName, useLogin, useObjectNames, useTableColumns } from "../../api";
import { words } from "../../i18n";
import {
  Badge,
  Choices,
  Field,
  Grid,
  Inline,
  Input,
  Muted,
  namespaceTarget,
  Select,
  TableLink,
} from "../../ui";
import { usePrincipals } from "./data";
import { t, typeLabel } from "./messages";
import { PRIVILEGES, type Privileges } from "./statements";

/** An object's name, which leads to its page if it has one. */
export function ObjectLink({ type, name }: Securable) {
  const parts = splitName(name);
  const plain = parts.join(".");
  if (type === "lake") return t.wholeLake;
  if (type === "table" || type === "view") return <TableLink name={parts} tab="access" />;
  if (type === "role") return <PrincipalLink name={name} />;
  if (type === "namespace") return <Link {...namespaceTarget(parts)}>{plain}</Link>;
  if (type !== "job") return plain;
  return (
    <Link to="/jobs/$job" params={{ job: plain }}>
      {plain}
    </Link>
  );
}

export function TypedObject(object: Securable) {
  return (
    <>
      {object.type !== "lake" && <Muted>{typeLabel(object.type)} </Muted>}
      <ObjectLink {...object} />
    </>
  );
}

/** For an administrator, a user's or a role's name leads to its details. */
export function PrincipalLink({ name }: { name: string }) {
  const { admin } = useLogin();
  const roles = usePrincipals("role").data;
  if (!admin || !roles) return name;
  const tab = roles.some((role) => role.name === name) ? "roles" : "users";
  return (
    <Link to="/access/{-$tab}" params={{ tab }} search={{ name }}>
      {name}
    </Link>
  );
}

export function RoleBadges({ roles }: { roles: string | null }) {
  if (!roles) return <Muted>{words.none}</Muted>;
  return (
    <Inline gap={1}>
      {roles.split(", ").map((role) => (
        <Badge key={role}>{role}</Badge>
      ))}
    </Inline>
  );
}

export function LevelBadge({ level }: { level: string }) {
  return <Badge tone={level >= "L4" ? "danger" : level === "L3" ? "warning" : "neutral"}>{level}</Badge>;
}

interface ObjectFieldsProps {
  value: Securable;
  onValue: (object: Securable) => void;
  /** Offers the lake itself too. */
  lake?: boolean;
  /** Suggests only what the user owns. */
  owned?: boolean;
}

export function ObjectFields({ value: { type, name }, onValue, lake, owned }: ObjectFieldsProps) {
  const suggestions = useObjectNames(type, { owned });
  const types = Object.keys(PRIVILEGES).filter((other) => lake || other !== "lake");
  return (
    <Grid columns={2} gap={3}>
      <Field label={t.objectType}>
        <Select
          value={type}
          onValue={(next) => onValue({ type: next, name: "" })}
          options={types.map((value) => ({ value, label: typeLabel(value) }))}
        />
      </Field>
      {type !== "lake" && (
        <Field label={t.object}>
          <Input
            mono
            autoFocus
            value={name}
            suggestions={suggestions}
            onValue={(next) => onValue({ type, name: next })}
          />
        </Field>
      )}
    </Grid>
  );
}

interface PrivilegeFieldsProps {
  value: Privileges;
  onValue: (change: Partial<Privileges>) => void;
}

export function PrivilegeFields({
  value: { type, name, privileges, columns },
  onValue,
}: PrivilegeFieldsProps) {
  const selects = type === "table" && privileges.includes("SELECT");
  // To ask after a table that the user cannot see would put a refusal in the audit log.
  const key = (table: string) => joinName(splitName(table.trim().toLowerCase()));
  const wanted = key(name);
  const visible = useObjectNames(selects ? type : null).some((table) => key(table) === wanted);
  const known = useTableColumns(visible ? name : "").data;
  return (
    <>
      <Choices
        label={t.privileges}
        options={PRIVILEGES[type] ?? []}
        value={privileges}
        onValue={(next) => onValue({ privileges: next })}
        hint={(type === "namespace" || type === "lake") && t.coversAll}
      />
      {selects && known && (
        <Choices
          label={t.onlyColumns}
          options={known.map((column) => column.col_name)}
          value={columns}
          onValue={(next) => onValue({ columns: next })}
          hint={t.onlyColumnsHint}
        />
      )}
    </>
  );
}

/** A form's first values: the least that lets somebody use the object. */
export function leastPrivileges({ type, name }: Securable = { type: "table", name: "" }): Privileges {
  return { type, name, privileges: PRIVILEGES[type]?.slice(0, 1) ?? [], columns: [] };
}

/** What changes in such a form with its object. */
export function withObject(before: Securable, object: Securable): Partial<Privileges> {
  return object.type === before.type ? { ...object, columns: [] } : leastPrivileges(object);
}

export function dayOptions(days: readonly number[]) {
  return days.map((count) => ({ value: String(count), label: t.days(count) }));
}
