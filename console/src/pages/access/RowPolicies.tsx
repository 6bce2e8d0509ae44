import { Funnel, Plus } from "lucide-react";
import { useState } from "react";
import {
  joinName,
  quoteName,
  splitName,
  useObjectNames,
  useOwned,
  useRows,
  useTableColumns,
} from "../../api";
import { Editor } from "../../editor";
import { words } from "../../i18n";
import {
  Button,
  Callout,
  Card,
  DataTable,
  Empty,
  Field,
  Grid,
  Input,
  Menu,
  QueryState,
  StatementDialog,
  TableLink,
  useDebounced,
  useForm,
  useStatement,
} from "../../ui";
import { useGrantees } from "./data";
import { t } from "./messages";
import { policySql } from "./statements";

interface Policy {
  table_name: string;
  name: string;
  applies_to: string;
  condition: string;
  created_by: string;
}

/** Whether two spellings name one table. */
export const isSameTable = (a: string, b: string) =>
  joinName(splitName(a.trim())) === joinName(splitName(b.trim()));

interface PolicyDialogProps {
  table?: string;
  policy?: Policy;
  others: Policy[];
  onClose: () => void;
}

function PolicyDialog({ table, policy, others, onClose }: PolicyDialogProps) {
  const form = useForm(`policy.${policy?.table_name ?? table ?? ""}.${policy?.name ?? ""}`, {
    table: policy?.table_name ?? table ?? "",
    name: policy?.name ?? "",
    to: policy?.applies_to ?? "",
    condition: policy?.condition ?? "",
  });
  const { values } = form;
  const [tables, grantees] = [useObjectNames("table", { owned: true }), useGrantees()];
  const columns = useTableColumns(useDebounced(values.table, 400)).data;
  const isFirst = columns && !others.some((other) => isSameTable(other.table_name, values.table));
  // A policy whose users and roles have all been dropped names nobody, while an empty field means everybody.
  const lacksGrantee = policy !== undefined && !values.to.trim();
  return (
    <StatementDialog
      title={policy ? t.editPolicy : t.newPolicy}
      submitLabel={policy ? words.save : words.create}
      sql={lacksGrantee ? null : policySql(values, policy !== undefined)}
      done={words.saved}
      form={form}
      onClose={onClose}
    >
      <Grid columns={2} gap={3}>
        <Field label={words.table}>
          <Input
            {...form.bind("table")}
            mono
            autoFocus={!table}
            suggestions={tables}
            disabled={Boolean(table ?? policy)}
          />
        </Field>
        <Field label={words.name}>
          <Input {...form.bind("name")} mono autoFocus disabled={policy !== undefined} />
        </Field>
      </Grid>
      <Field label={t.appliesTo} hint={t.appliesToHint}>
        <Input {...form.bind("to")} suggestions={grantees} placeholder={policy ? undefined : "public"} />
      </Field>
      <Field label={t.condition} hint={t.conditionHint}>
        <Editor
          label={t.condition}
          value={values.condition}
          onChange={(condition) => form.set({ condition })}
          columns={columns?.map((column) => column.col_name)}
          placeholder="owner = current_user()"
          minLines={2}
          maxLines={8}
        />
      </Field>
      {isFirst && <Callout tone="warning">{t.firstPolicy}</Callout>}
    </StatementDialog>
  );
}

/** Those of one table, or of all. */
export function RowPolicies({ table, mayCreate }: { table?: string; mayCreate: boolean }) {
  const policies = useRows<Policy>(
    table ? `SHOW ROW POLICIES ON ${table}` : "SELECT * FROM system.row_policies",
  );
  const [owns, { run }] = [useOwned(), useStatement()];
  const [editing, setEditing] = useState<{ policy?: Policy }>();
  const all = policies.data ?? [];
  const drop = ({ name, table_name }: Policy) => {
    const isLast = all.filter((other) => other.table_name === table_name).length === 1;
    run({
      sql: `DROP ROW POLICY ${quoteName(name)} ON ${table_name}`,
      done: t.dropped(name),
      ask: { title: t.dropTitle(name), message: isLast ? t.dropLastPolicy : t.dropPolicy, action: t.drop },
    });
  };
  const menu = (policy: Policy) =>
    owns({ type: "table", name: policy.table_name }) && (
      <Menu
        small
        label={words.actions}
        items={[
          { label: words.edit, onSelect: () => setEditing({ policy }) },
          { label: t.drop, danger: true, onSelect: () => drop(policy) },
        ]}
      />
    );
  return (
    <Card
      flush
      title={t.rowPolicies}
      description={t.rowPoliciesHint}
      actions={
        mayCreate && (
          <Button small icon={Plus} onClick={() => setEditing({})}>
            {t.newPolicy}
          </Button>
        )
      }
    >
      <QueryState
        query={policies}
        compact
        empty={<Empty compact icon={Funnel} title={mayCreate ? t.noPolicies : t.noPolicyNamesYou} />}
      >
        {(rows) => (
          <DataTable
            label={t.rowPolicies}
            rows={rows}
            filter={rows.length > 10}
            columns={[
              !table && {
                header: words.table,
                value: (row) => row.table_name,
                cell: (row) => <TableLink name={row.table_name} tab="access" />,
              },
              { header: words.name, value: (row) => row.name },
              { header: t.appliesTo, value: (row) => row.applies_to },
              {
                header: t.condition,
                grow: true,
                value: (row) => row.condition,
                cell: (row) => <code>{row.condition}</code>,
              },
              { header: t.createdBy, value: (row) => row.created_by },
              { header: words.actions, hideHeader: true, width: 56, cell: menu },
            ]}
          />
        )}
      </QueryState>
      {editing && (
        <PolicyDialog table={table} {...editing} others={all} onClose={() => setEditing(undefined)} />
      )}
    </Card>
  );
}
