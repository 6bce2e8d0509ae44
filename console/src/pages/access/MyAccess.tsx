import { KeyRound, ShieldCheck } from "lucide-react";
import { useState } from "react";
import { quoteName, type Securable, useLogin, useRows } from "../../api";
import { words } from "../../i18n";
import { Badge, Button, Card, DataTable, Facts, Inline, QueryState } from "../../ui";
import { usePrincipals } from "./data";
import { GrantTable } from "./Grants";
import { t, typeLabel } from "./messages";
import { LevelBadge, ObjectLink, RoleBadges } from "./parts";
import { PasswordDialog } from "./Password";
import type { Grant } from "./statements";

export function MyAccess() {
  const { user, admin } = useLogin();
  const [users, roles] = [usePrincipals("user"), usePrincipals("role")];
  // One whom an identity provider vouches for is no user of the lake, and has only roles.
  const me = users.data?.find(({ name }) => name === user);
  const grants = useRows<Grant>(
    users.data && !admin ? (me ? `SHOW GRANTS TO USER ${quoteName(user)}` : "SHOW GRANTS") : null,
  );
  const owned = useRows<Securable & { owner: string }>(
    admin
      ? null
      : "SELECT object_type AS type, object_name AS name, owner FROM system.objects WHERE is_owned",
  ).data;
  const [changing, setChanging] = useState(false);
  const title = (
    <>
      {user}
      {admin && (
        <Badge tone="purple" icon={ShieldCheck}>
          {t.administrator}
        </Badge>
      )}
    </>
  );
  const change = (
    <Button small icon={KeyRound} onClick={() => setChanging(true)}>
      {me?.has_password ? t.changePassword : t.setPassword}
    </Button>
  );
  const clearance = me && (
    <Inline>
      <LevelBadge level={me.clearance} />
      {t.clearanceHint}
    </Inline>
  );
  return (
    <QueryState query={users}>
      {() => (
        <>
          <Card title={title} description={admin && t.adminWarning} actions={me && change}>
            <Facts
              items={[
                [
                  t.roles,
                  <RoleBadges
                    roles={me ? me.roles : (roles.data?.map(({ name }) => name).join(", ") ?? null)}
                  />,
                ],
                [t.clearance, clearance],
                [t.signIn, me ? (me.has_password ? t.passwordOrToken : t.tokenOnly) : t.identityProvider],
              ]}
            />
          </Card>
          {!admin && (
            <Card flush title={t.yourPrivileges} description={t.withRoles}>
              <QueryState query={grants} compact>
                {(rows) => <GrantTable grants={rows} filter={rows.length > 10} empty={t.nothingGranted} />}
              </QueryState>
            </Card>
          )}
          {owned && owned.length > 0 && (
            <Card flush title={t.youOwn} description={t.youOwnHint}>
              <DataTable
                label={t.youOwn}
                rows={owned}
                filter={owned.length > 10}
                columns={[
                  {
                    header: words.name,
                    grow: true,
                    value: (row) => row.name,
                    cell: (row) => <ObjectLink {...row} />,
                  },
                  { header: words.type, value: (row) => typeLabel(row.type) },
                  { header: words.owner, value: (row) => row.owner },
                ]}
              />
            </Card>
          )}
          {changing && <PasswordDialog user={user} onClose={() => setChanging(false)} />}
        </>
      )}
    </QueryState>
  );
}
