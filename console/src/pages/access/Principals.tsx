import { ShieldCheck, Users } from "lucide-react";
import { useState } from "react";
import { useLogin, useRows } from "../../api";
import { words } from "../../i18n";
import {
  Badge,
  Callout,
  Choices,
  DataTable,
  Empty,
  Field,
  Grid,
  Inline,
  Input,
  Muted,
  QueryState,
  Select,
  StatementDialog,
  Time,
  useForm,
  useSearchParam,
} from "../../ui";
import { usePrincipals } from "./data";
import { t } from "./messages";
import { LevelBadge, RoleBadges } from "./parts";
import { HIDDEN } from "./Password";
import { PrincipalDrawer } from "./PrincipalDrawer";
import { type Grant, LEVELS, type PrincipalKind, principalSql } from "./statements";

export function NewPrincipalDialog({ kind, onClose }: { kind: PrincipalKind; onClose: () => void }) {
  const form = useForm(kind, { name: "", clearance: "L0", roles: [] as string[] });
  const [password, setPassword] = useState("");
  const roles = (usePrincipals("role").data ?? [])
    .map(({ name }) => name)
    .filter((name) => name !== "public");
  return (
    <StatementDialog
      title={t.create[kind]}
      submitLabel={words.create}
      sql={principalSql(kind, form.values, password)}
      shown={principalSql(kind, form.values, password && HIDDEN)}
      done={t.created(form.values.name)}
      form={form}
      onClose={onClose}
    >
      <Grid columns={2} gap={3}>
        <Field label={words.name}>
          <Input {...form.bind("name")} autoFocus maxLength={63} />
        </Field>
        <Field label={t.clearance} hint={t.clearanceHint}>
          <Select {...form.bind("clearance")} options={LEVELS} />
        </Field>
      </Grid>
      {kind === "user" && (
        <Field label={t.password} hint={t.noPasswordHint}>
          <Input type="password" autoComplete="new-password" value={password} onValue={setPassword} />
        </Field>
      )}
      <Choices label={t.roles} options={[...roles, "admin"]} {...form.bind("roles")} />
      {form.values.roles.includes("admin") && <Callout tone="warning">{t.adminWarning}</Callout>}
    </StatementDialog>
  );
}

export function Principals({ kind }: { kind: PrincipalKind }) {
  const [{ admin }, principals] = [useLogin(), usePrincipals(kind)];
  const grants = useRows<Grant>("SELECT * FROM system.grants").data ?? [];
  const [name, setName] = useSearchParam("name", "", { push: true });
  const chosen = principals.data?.find((principal) => principal.name === name);
  const members = (role: string) =>
    grants.filter((grant) => grant.object_type === "role" && grant.object_name === role);
  return (
    <>
      {!admin && <Callout>{t.onlyOwnPrincipals}</Callout>}
      <QueryState query={principals}>
        {(rows) => (
          <DataTable
            filter
            label={kind === "user" ? t.users : t.roles}
            rows={rows}
            rowKey={(row) => row.name}
            onRowClick={admin ? (row) => setName(row.name) : undefined}
            selected={(row) => row === chosen}
            columns={[
              {
                header: words.name,
                value: (row) => row.name,
                cell: (row) => (
                  <Inline>
                    <strong>{row.name}</strong>
                    {row.is_administrator && (
                      <Badge tone="purple" icon={ShieldCheck}>
                        {t.administrator}
                      </Badge>
                    )}
                  </Inline>
                ),
              },
              {
                header: kind === "user" ? t.roles : t.includes,
                grow: true,
                value: (row) => row.roles,
                cell: (row) => <RoleBadges roles={row.roles} />,
              },
              {
                header: t.clearance,
                value: (row) => row.clearance,
                cell: (row) => <LevelBadge level={row.clearance} />,
              },
              kind === "user" && {
                header: t.signIn,
                cell: (row) => (row.has_password ? t.passwordOrToken : <Muted>{t.tokenOnly}</Muted>),
              },
              kind === "role" &&
                admin && {
                  header: t.members,
                  align: "right",
                  cell: (row) => (row.name === "public" ? t.everybody : members(row.name).length),
                },
              {
                header: t.createdAt,
                value: (row) => row.created_at,
                cell: (row) => <Time at={row.created_at} />,
              },
            ]}
            empty={<Empty compact icon={Users} />}
          />
        )}
      </QueryState>
      {admin && chosen && (
        <PrincipalDrawer key={name} kind={kind} principal={chosen} onClose={() => setName(null)} />
      )}
    </>
  );
}
