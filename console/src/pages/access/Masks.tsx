import { EyeOff, Plus, ScanSearch } from "lucide-react";
import { useState } from "react";
import { fetchRows, useObjectNames, useOwned, useRows, useTableColumns } from "../../api";
import { words } from "../../i18n";
import {
  Badge,
  Button,
  Card,
  DataTable,
  Empty,
  Field,
  Grid,
  Inline,
  Input,
  Menu,
  Muted,
  QueryState,
  Select,
  StatementDialog,
  TableLink,
  toast,
  useDebounced,
  useForm,
  useStatement,
} from "../../ui";
import { t } from "./messages";
import { LevelBadge } from "./parts";
import { ProposalsDialog } from "./Proposals";
import { isSameTable } from "./RowPolicies";
import { alterColumnSql, classifySql, LEVELS } from "./statements";

interface Classification {
  table_name: string;
  column_name: string;
  level: string;
  mask: string | null;
  is_inherited: boolean;
  is_dropped: boolean;
}

const MASKS = [
  ...["mask_null", "mask_hash", "mask_phone", "mask_email", "mask_id_number"],
  ...["mask_partial(1, 1)", "mask_date", "mask_date('month')"],
];

interface MaskDialogProps {
  table?: string;
  column?: Classification;
  others: Classification[];
  onClose: () => void;
}

function MaskDialog({ table, column, others, onClose }: MaskDialogProps) {
  const form = useForm(`mask.${column?.table_name ?? table ?? ""}.${column?.column_name ?? ""}`, {
    table: column?.table_name ?? table ?? "",
    column: column?.column_name ?? "",
    level: column?.level ?? "L3",
    mask: column?.mask ?? "",
  });
  const { values } = form;
  const tables = useObjectNames("table", { owned: true });
  const described = useTableColumns(useDebounced(values.table, 400));
  const columns = described.data?.map(({ col_name }) => col_name) ?? [];
  const before = others.find(
    (other) => isSameTable(other.table_name, values.table) && other.column_name === values.column,
  );
  return (
    <StatementDialog
      title={t.classify}
      description={t.masksHint}
      submitLabel={words.save}
      sql={classifySql(values, columns, before?.mask ?? null)}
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
            disabled={Boolean(table ?? column)}
          />
        </Field>
        <Field label={t.column}>
          <Input
            {...form.bind("column")}
            mono
            autoFocus
            suggestions={columns}
            disabled={column !== undefined}
          />
        </Field>
        <Field label={t.level}>
          <Select {...form.bind("level")} options={LEVELS} />
        </Field>
        <Field label={t.mask} hint={t.maskHint}>
          <Input {...form.bind("mask")} mono suggestions={MASKS} />
        </Field>
      </Grid>
    </StatementDialog>
  );
}

/** The classified columns of one table, or of all. */
export function Masks({ table, mayCreate }: { table?: string; mayCreate: boolean }) {
  const classified = useRows<Classification>(
    table ? `SHOW CLASSIFICATIONS ON ${table}` : "SELECT * FROM system.classifications",
  );
  const [owns, { run }] = [useOwned(), useStatement()];
  const [editing, setEditing] = useState<{ column?: Classification }>();
  const [proposing, setProposing] = useState(false);
  const declassify = async ({ table_name, column_name }: Classification) => {
    const columns = await fetchRows<{ col_name: string }>(`DESCRIBE TABLE ${table_name}`);
    const alter = alterColumnSql(
      table_name,
      column_name,
      columns.map(({ col_name }) => col_name),
    );
    run({
      sql: `${alter} DROP CLASSIFICATION`,
      done: words.saved,
      ask: { title: t.declassifyTitle(column_name), message: t.declassifyHint, action: t.declassify },
    });
  };
  const menu = (column: Classification) =>
    owns({ type: "table", name: column.table_name }) && (
      <Menu
        small
        label={words.actions}
        items={[
          !column.is_dropped && { label: words.edit, onSelect: () => setEditing({ column }) },
          { label: t.declassify, danger: true, onSelect: () => void declassify(column).catch(toast.error) },
        ]}
      />
    );
  const actions = (
    <>
      <Button small icon={ScanSearch} onClick={() => setProposing(true)}>
        {t.findPersonal}
      </Button>
      <Button small icon={Plus} onClick={() => setEditing({})}>
        {t.classify}
      </Button>
    </>
  );
  return (
    <Card flush title={t.masks} description={t.masksHint} actions={mayCreate && actions}>
      <QueryState query={classified} compact empty={<Empty compact icon={EyeOff} title={t.noMasks} />}>
        {(rows) => (
          <DataTable
            label={t.masks}
            rows={rows}
            filter={rows.length > 10}
            columns={[
              !table && {
                header: words.table,
                value: (row) => row.table_name,
                cell: (row) => <TableLink name={row.table_name} tab="access" />,
              },
              { header: t.column, value: (row) => row.column_name },
              {
                header: t.level,
                value: (row) => row.level,
                cell: (row) => (
                  <Inline gap={1}>
                    <LevelBadge level={row.level} />
                    {row.is_inherited && <Badge tip={t.inheritedHint}>{t.inherited}</Badge>}
                    {row.is_dropped && <Badge>{t.droppedColumn}</Badge>}
                  </Inline>
                ),
              },
              {
                header: t.mask,
                grow: true,
                value: (row) => row.mask,
                cell: (row) => (row.mask ? <code>{row.mask}</code> : <Muted>{t.noMask}</Muted>),
              },
              { header: words.actions, hideHeader: true, width: 56, cell: menu },
            ]}
          />
        )}
      </QueryState>
      {editing && (
        <MaskDialog
          table={table}
          {...editing}
          others={classified.data ?? []}
          onClose={() => setEditing(undefined)}
        />
      )}
      {proposing && <ProposalsDialog table={table} onClose={() => setProposing(false)} />}
    </Card>
  );
}
