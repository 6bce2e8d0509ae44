import { KeyRound, Plus, ScrollText, Trash2, X } from "lucide-react";
import { useState } from "react";
import { quoteName, useRows } from "../../api";
import { formatDateTime, words } from "../../i18n";
import {
  Button,
  Callout,
  Card,
  DataTable,
  Drawer,
  Empty,
  Facts,
  Field,
  Grid,
  IconButton,
  Inline,
  LinkButton,
  QueryState,
  Select,
  Spacer,
  StatementDialog,
  useStatement,
} from "../../ui";
import { type Principal, useGrantees, usePrincipals } from "./data";
import { GrantDialog, GrantTable } from "./Grants";
import { t } from "./messages";
import { LevelBadge, PrincipalLink } from "./parts";
import { HIDDEN, PasswordDialog } from "./Password";
import { type Grant, LEVELS, passwordSql, type PrincipalKind, revokeSql } from "./statements";
import { NewToken } from "./Tokens";

interface Props {
  kind: PrincipalKind;
  principal: Principal;
  onClose: () => void;
}

function ClearanceDialog({ kind, principal, onClose }: Props) {
  const [level, setLevel] = useState(principal.clearance);
  return (
    <StatementDialog
      title={t.clearanceOf(principal.name)}
      submitLabel={words.save}
      sql={`ALTER ${kind.toUpperCase()} ${quoteName(principal.name)} CLEARANCE ${level}`}
      done={words.saved}
      onClose={onClose}
    >
      <Field label={t.clearance} hint={t.highestClearance}>
        <Select value={level} onValue={setLevel} options={LEVELS} />
      </Field>
    </StatementDialog>
  );
}

/** The roles that `name` has been given, or with `side` "grantee" the members of the role `name`. */
function Memberships({ name, side }: { name: string; side: "grantee" | "object_name" }) {
  const own = side === "grantee" ? "object_name" : "grantee";
  const grants = useRows<Grant>(`SELECT * FROM system.grants WHERE object_type = 'role' AND ${own} = $1`, [
    name,
  ]);
  const [everybody, roles, { run }] = [useGrantees(), usePrincipals("role"), useStatement()];
  const [adding, setAdding] = useState<string>();
  const taken = new Set([name, "public", ...(grants.data ?? []).map((grant) => grant[side])]);
  const candidates =
    side === "grantee" ? everybody : [...(roles.data ?? []).map((role) => role.name), "admin"];
  const [title, add] = side === "grantee" ? [t.members, t.addMember] : [t.roles, t.addRole];
  const [role, member] = side === "grantee" ? [name, adding] : [adding, name];
  const remove = (grant: Grant) =>
    run({
      sql: revokeSql(grant),
      done: t.revoked,
      ask: {
        title: t.revokeTitle(grant.object_name, grant.grantee),
        message: t.revokeHint,
        action: t.revoke,
      },
    });
  return (
    <Card
      flush
      title={title}
      actions={
        <Button small icon={Plus} onClick={() => setAdding("")}>
          {add}
        </Button>
      }
    >
      <QueryState query={grants} compact empty={<Empty compact title={words.none} />}>
        {(rows) => (
          <DataTable
            label={title}
            rows={rows}
            maxHeight={240}
            columns={[
              { header: words.name, grow: true, cell: (row) => <PrincipalLink name={row[side]} /> },
              {
                header: words.actions,
                hideHeader: true,
                cell: (row) => <IconButton small icon={X} label={words.remove} onClick={() => remove(row)} />,
              },
            ]}
          />
        )}
      </QueryState>
      {adding !== undefined && (
        <StatementDialog
          title={add}
          submitLabel={words.add}
          sql={role && member ? `GRANT ROLE ${quoteName(role)} TO ${quoteName(member)}` : null}
          done={t.granted}
          onClose={() => setAdding(undefined)}
        >
          <Field label={side === "grantee" ? t.grantee : t.role}>
            <Select
              value={adding}
              onValue={setAdding}
              placeholder=""
              options={candidates.filter((other) => !taken.has(other))}
            />
          </Field>
          {role === "admin" && <Callout tone="warning">{t.adminWarning}</Callout>}
        </StatementDialog>
      )}
    </Card>
  );
}

/** An administrator's view of a user or a role. */
export function PrincipalDrawer({ kind, principal, onClose }: Props) {
  const { name, has_password, created_at } = principal;
  const grants = useRows<Grant>(`SHOW GRANTS TO ${kind.toUpperCase()} ${quoteName(name)}`);
  const [dialog, setDialog] = useState<"clearance" | "password" | "grant" | "token">();
  const { run } = useStatement();
  const close = () => setDialog(undefined);
  const isBuiltIn = name === "admin" || name === "public";
  const drop = () =>
    run({
      sql: `DROP ${kind.toUpperCase()} ${quoteName(name)}`,
      done: t.dropped(name),
      ask: { title: t.dropTitle(name), message: t.dropHint[kind], action: t.drop },
      onDone: onClose,
    });
  const removePassword = () =>
    run({
      sql: passwordSql(name, null),
      done: words.saved,
      ask: { title: t.removePasswordTitle(name), message: t.noPasswordHint, action: words.remove },
    });
  const footer = (
    <>
      {kind === "user" && (
        <>
          <LinkButton
            icon={ScrollText}
            to="/access/{-$tab}"
            params={{ tab: "audit" }}
            search={{ user: name }}
          >
            {t.activity}
          </LinkButton>
          <Button icon={KeyRound} onClick={() => setDialog("token")}>
            {t.newToken}
          </Button>
        </>
      )}
      <Spacer />
      {!isBuiltIn && (
        <Button icon={Trash2} onClick={drop}>
          {t.dropKind[kind]}
        </Button>
      )}
    </>
  );
  const clearance = (
    <Inline>
      <LevelBadge level={principal.clearance} />
      {!principal.is_administrator && !isBuiltIn && (
        <Button small variant="ghost" onClick={() => setDialog("clearance")}>
          {t.changeClearance}
        </Button>
      )}
    </Inline>
  );
  const password = (
    <Inline>
      {has_password ? HIDDEN : words.none}
      <Button small variant="ghost" onClick={() => setDialog("password")}>
        {t.setPassword}
      </Button>
      {has_password && (
        <Button small variant="ghost" onClick={removePassword}>
          {t.removePassword}
        </Button>
      )}
    </Inline>
  );
  return (
    <Drawer
      size="large"
      title={name}
      description={kind === "user" ? t.user : t.role}
      footer={name !== "public" && footer}
      onClose={onClose}
    >
      <Facts
        items={[
          [t.clearance, clearance],
          [t.password, kind === "user" && password],
          [t.createdAt, created_at && formatDateTime(created_at)],
        ]}
      />
      {principal.is_administrator && <Callout tone="purple">{t.adminWarning}</Callout>}
      {name === "public" && <Callout>{t.granteeHint}</Callout>}
      {!isBuiltIn && (
        <Grid columns={2}>
          <Memberships name={name} side="object_name" />
          {kind === "role" && <Memberships name={name} side="grantee" />}
        </Grid>
      )}
      <Card
        flush
        title={t.privileges}
        description={t.withRoles}
        actions={
          <Button small icon={Plus} onClick={() => setDialog("grant")}>
            {t.grant}
          </Button>
        }
      >
        <QueryState query={grants} compact>
          {(rows) => <GrantTable narrow grants={rows} />}
        </QueryState>
      </Card>
      {dialog === "clearance" && <ClearanceDialog kind={kind} principal={principal} onClose={close} />}
      {dialog === "password" && <PasswordDialog user={name} onClose={close} />}
      {dialog === "grant" && <GrantDialog grantee={name} onClose={close} />}
      <NewToken open={dialog === "token"} user={name} onClose={close} />
    </Drawer>
  );
}
