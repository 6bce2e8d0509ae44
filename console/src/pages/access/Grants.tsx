import { Download, KeyRound, ScanSearch, X } from "lucide-react";
import { type ReactNode, useState } from "react";
import {
  fetchRows,
  onClause,
  saveBlob,
  type Securable,
  splitName,
  useAction,
  useLogin,
  useOwned,
  useRows,
} from "../../api";
import { words } from "../../i18n";
import {
  Button,
  Callout,
  DataTable,
  Empty,
  Field,
  IconButton,
  Input,
  Muted,
  QueryState,
  Spacer,
  StatementDialog,
  Time,
  useForm,
  useStatement,
} from "../../ui";
import { useGrantees } from "./data";
import { t } from "./messages";
import {
  leastPrivileges,
  ObjectFields,
  PrincipalLink,
  PrivilegeFields,
  TypedObject,
  withObject,
} from "./parts";
import { AS_GOOD_AS_ADMIN, type Grant, grantSql, revokeSql } from "./statements";
import { CheckAccessDialog } from "./Verdicts";

interface GrantDialogProps {
  object?: Securable;
  grantee?: string;
  onClose: () => void;
}

export function GrantDialog({ object, grantee = "", onClose }: GrantDialogProps) {
  const [{ admin }, grantees] = [useLogin(), useGrantees()];
  const form = useForm(`grant.${object ? onClause(object) : ""}.${grantee}`, {
    ...leastPrivileges(object),
    grantee,
  });
  const { values } = form;
  const strong = AS_GOOD_AS_ADMIN.filter((privilege) => values.privileges.includes(privilege));
  return (
    <StatementDialog
      title={object ? t.grantOn(splitName(object.name).join(".")) : t.grantAccess}
      submitLabel={t.grant}
      sql={grantSql(values)}
      done={t.granted}
      form={form}
      onClose={onClose}
    >
      <Field label={t.grantee} hint={t.granteeHint}>
        <Input {...form.bind("grantee")} autoFocus={!grantee} suggestions={grantees} />
      </Field>
      {!object && (
        <ObjectFields
          owned
          lake={admin}
          value={values}
          onValue={(next) => form.set(withObject(values, next))}
        />
      )}
      <PrivilegeFields value={values} onValue={form.set} />
      {strong.length > 0 && <Callout tone="warning">{t.asGoodAsAdmin(strong.join(", "))}</Callout>}
    </StatementDialog>
  );
}

const objectOf = (grant: Grant) => ({ type: grant.object_type, name: grant.object_name });

interface GrantTableProps {
  grants: Grant[];
  /** Leaves out who granted it, for a narrow place. */
  narrow?: boolean;
  filter?: boolean;
  toolbar?: ReactNode;
  empty?: string;
}

/** Privileges, each with a button to revoke it if the user may. Memberships of roles are left out. */
export function GrantTable({ grants, narrow, filter, toolbar, empty = t.noGrants }: GrantTableProps) {
  const [owns, { run }] = [useOwned(), useStatement()];
  const rows = grants.filter((grant) => grant.object_type !== "role");
  const revoke = (grant: Grant) =>
    run({
      sql: revokeSql(grant),
      done: t.revoked,
      ask: { title: t.revokeTitle(grant.privilege, grant.grantee), message: t.revokeHint, action: t.revoke },
    });
  return (
    <DataTable
      label={t.grants}
      rows={rows}
      filter={filter}
      toolbar={toolbar}
      columns={[
        {
          header: t.grantee,
          value: (row) => row.grantee,
          cell: (row) => <PrincipalLink name={row.grantee} />,
        },
        { header: t.privilege, value: (row) => row.privilege, cell: (row) => <code>{row.privilege}</code> },
        {
          header: t.object,
          grow: true,
          value: (row) => row.object_name,
          cell: (row) => <TypedObject {...objectOf(row)} />,
        },
        !narrow && { header: t.grantedBy, value: (row) => row.granted_by },
        {
          header: t.expires,
          value: (row) => row.expires_at,
          cell: (row) => (row.expires_at ? <Time at={row.expires_at} /> : <Muted>{t.never}</Muted>),
        },
        rows.some((row) => owns(objectOf(row))) && {
          header: words.actions,
          hideHeader: true,
          width: 56,
          cell: (row) =>
            owns(objectOf(row)) && <IconButton small icon={X} label={t.revoke} onClick={() => revoke(row)} />,
        },
      ]}
      empty={<Empty compact icon={KeyRound} title={empty} />}
    />
  );
}

async function exportGrants(): Promise<void> {
  const [row] = await fetchRows<{ policy: string }>("EXPORT GRANTS");
  saveBlob(new Blob([row?.policy ?? ""]), "grants.json");
}

export function Grants() {
  const { admin } = useLogin();
  const grants = useRows<Grant>("SELECT * FROM system.grants");
  const [checking, setChecking] = useState(false);
  const download = useAction(exportGrants, { outdates: [] });
  const toolbar = (
    <>
      {!admin && <Muted>{t.grantsScope}</Muted>}
      <Spacer />
      <Button icon={ScanSearch} onClick={() => setChecking(true)}>
        {t.checkAccess}
      </Button>
      <Button icon={Download} busy={download.isPending} onClick={() => download.mutate()}>
        {t.exportJson}
      </Button>
    </>
  );
  return (
    <>
      <QueryState query={grants}>
        {(rows) => <GrantTable filter grants={rows} toolbar={toolbar} />}
      </QueryState>
      {checking && <CheckAccessDialog onClose={() => setChecking(false)} />}
    </>
  );
}
