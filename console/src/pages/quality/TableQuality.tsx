import { PackageX, Plus, ShieldCheck } from "lucide-react";
import { useState } from "react";
import { joinName, nameParts, useMay } from "../../api";
import { Button, Callout, Card, Empty, LinkButton, QueryState, Stack } from "../../ui";
import { CheckDrawer } from "./CheckDrawer";
import { CheckTable, RunChecksButton } from "./Checks";
import { type Check, quarantineTarget, useChecks } from "./data";
import { t } from "./messages";
import { NewCheckDialog } from "./NewCheck";
import { Scores } from "./Overview";

export interface TableQualityProps {
  namespace: string;
  table: string;
  /** All parts of its name, for a namespace with a dot in one of its levels. */
  path?: readonly string[];
}

/** One table's checks and scores, for its page in the catalog. */
export function TableQuality({ namespace, table, path = nameParts(namespace, table) }: TableQualityProps) {
  const [name, key] = [joinName(path), path.join(".")];
  const [checks, may] = [useChecks(), useMay({ type: "table", name })];
  const [creating, setCreating] = useState(false);
  const create = may("ALTER") && (
    <Button small icon={Plus} onClick={() => setCreating(true)}>
      {t.newCheck}
    </Button>
  );
  const content = (own: Check[]) => {
    const [first] = own;
    if (!first) {
      return (
        <Empty icon={ShieldCheck} title={t.noChecks} action={create}>
          {t.newCheckHint}
        </Empty>
      );
    }
    const actions = (
      <>
        {own.some((check) => check.quarantine_table) && (
          <LinkButton small icon={PackageX} {...quarantineTarget(key)}>
            {t.quarantinedRows}
          </LinkButton>
        )}
        <RunChecksButton check={first} />
        {create}
      </>
    );
    return (
      <Stack>
        <Card flush title={t.checks} actions={actions}>
          <CheckTable ofOne checks={own} />
        </Card>
        {first.expectation === null ? (
          <Callout tone="neutral">{t.restricted}</Callout>
        ) : (
          <Scores checks={own} table={key} />
        )}
        <CheckDrawer checks={own} />
      </Stack>
    );
  };
  return (
    <>
      <QueryState query={checks}>
        {(all) => content(all.filter((check) => check.table_name === key))}
      </QueryState>
      {creating && <NewCheckDialog fixed table={name} onClose={() => setCreating(false)} />}
    </>
  );
}
