import { Plus, ShieldCheck } from "lucide-react";
import { useState } from "react";
import { joinName, useLogin, useRow } from "../../api";
import { Button, Empty, Page, QueryState, Tabs, useParam, useSearchParam } from "../../ui";
import { CheckDrawer } from "./CheckDrawer";
import { Checks } from "./Checks";
import { pathOf, useChecks } from "./data";
import { t } from "./messages";
import { NewCheckDialog } from "./NewCheck";
import { Overview } from "./Overview";
import { Quarantine } from "./Quarantine";

const ALTERABLE = `SELECT object_name FROM system.objects WHERE is_owned AND object_type = 'table'
UNION ALL SELECT object_name FROM system.grants WHERE privilege = 'ALTER' AND object_type IN ('table', 'namespace', 'lake') LIMIT 1`;

export function QualityPage() {
  const [{ admin }, checks, asked, [table]] = [
    useLogin(),
    useChecks(),
    useParam("tab"),
    useSearchParam("table"),
  ];
  const tab = asked === "checks" || asked === "quarantine" ? asked : undefined;
  const mayCreate = Boolean(useRow(admin ? null : ALTERABLE).data) || admin;
  const [creating, setCreating] = useState(false);
  const tabs = [
    { label: t.overview, tab: undefined },
    { label: t.checks, tab: "checks", count: checks.data?.length },
    { label: t.quarantine, tab: "quarantine" },
  ].map(({ tab: other, ...rest }) => ({
    ...rest,
    to: "/quality/{-$tab}",
    params: { tab: other },
    active: other === tab,
  }));
  const View = tab === "checks" ? Checks : tab === "quarantine" ? Quarantine : Overview;
  const chosen = checks.data?.find((check) => check.table_name === table);
  const create = mayCreate && (
    <Button variant="primary" icon={Plus} onClick={() => setCreating(true)}>
      {t.newCheck}
    </Button>
  );
  const empty = (
    <Empty icon={ShieldCheck} title={t.noChecks}>
      {t.newCheckHint}
    </Empty>
  );
  return (
    <Page title={t.title} tabs={<Tabs tabs={tabs} />} actions={create}>
      <QueryState query={checks} empty={empty}>
        {(rows) => <View checks={rows} />}
      </QueryState>
      <CheckDrawer checks={checks.data ?? []} />
      {creating && (
        <NewCheckDialog table={chosen && joinName(pathOf(chosen))} onClose={() => setCreating(false)} />
      )}
    </Page>
  );
}
