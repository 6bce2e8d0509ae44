import { rowsOf, useObjectNames, useTableColumns } from "../../api";
import { Editor } from "../../editor";
import { words } from "../../i18n";
import {
  Checkbox,
  Choices,
  Field,
  type Form,
  Grid,
  Input,
  Select,
  StatementDialog,
  Textarea,
  useDebounced,
  useForm,
} from "../../ui";
import { t } from "./messages";
import { DIMENSIONS } from "./scores";
import {
  blamesRows,
  type CheckForm,
  checkSql,
  KINDS,
  NEW_CHECK,
  suggestedName,
  takesShare,
} from "./statements";

function Bounds({ form, highest }: { form: Form<CheckForm>; highest?: number }) {
  return (
    <>
      <Field label={t.atLeast}>
        <Input type="number" min={0} max={highest} step="any" {...form.bind("least")} />
      </Field>
      <Field label={t.atMost}>
        <Input type="number" min={0} max={highest} step="any" {...form.bind("most")} />
      </Field>
    </>
  );
}

/** The fields of the chosen kind of check. */
function Expectation({ form, tables }: { form: Form<CheckForm>; tables: string[] }) {
  const { kind, table, otherTable, condition } = form.values;
  const described = useTableColumns(useDebounced(table, 400)).data ?? [];
  const others = useTableColumns(useDebounced(kind === "references" ? otherTable : "", 400)).data;
  const names = described.map((column) => column.col_name);
  const times = described
    .filter((column) => /^(DATE|TIMESTAMP)/.test(column.data_type))
    .map((column) => column.col_name);
  const several = (
    <Choices
      label={t.columns}
      options={names}
      {...form.bind("columns")}
      hint={names.length === 0 && t.chooseTable}
    />
  );
  const one = (
    <Field label={t.column}>
      <Select {...form.bind("column")} placeholder="" options={names} />
    </Field>
  );
  const time = (
    <Field label={t.timeColumn}>
      <Select {...form.bind("column")} placeholder={t.commitTime} options={times} />
    </Field>
  );
  switch (kind) {
    case "notNull":
    case "unique":
      return several;
    case "condition":
      return (
        <Field label={t.condition} hint={t.conditionHint}>
          <Editor
            label={t.condition}
            value={condition}
            onChange={(next) => form.set({ condition: next })}
            columns={names}
            placeholder="amount >= 0"
            minLines={2}
            maxLines={8}
          />
        </Field>
      );
    case "values":
      return (
        <Grid columns={2} gap={3}>
          {one}
          <Field label={t.values} hint={t.valuesHint}>
            <Textarea mono {...form.bind("values")} />
          </Field>
        </Grid>
      );
    case "references":
      return (
        <>
          {several}
          <Field label={t.otherTable}>
            <Input
              mono
              value={otherTable}
              suggestions={tables}
              onValue={(next) => form.set({ otherTable: next, otherColumns: [] })}
            />
          </Field>
          {others && (
            <Choices
              label={t.otherColumns}
              options={others.map((column) => column.col_name)}
              {...form.bind("otherColumns")}
              hint={t.otherColumnsHint}
            />
          )}
        </>
      );
    case "distribution":
      return (
        <Grid columns={4} gap={3} min={120}>
          {one}
          <Field label={t.value}>
            <Input mono {...form.bind("value")} placeholder="NULL" />
          </Field>
          <Bounds form={form} highest={100} />
        </Grid>
      );
    case "fresh":
      return (
        <Grid columns={2} gap={3}>
          {time}
          <Field label={t.within}>
            <Input {...form.bind("within")} suggestions={["15 minutes", "1 hour", "1 day", "7 days"]} />
          </Field>
        </Grid>
      );
    case "volume":
      return (
        <Grid columns={3} gap={3} min={120}>
          {time}
          <Bounds form={form} />
        </Grid>
      );
  }
}

/** `table` is spelled as in SQL. With `fixed`, it cannot be changed. */
export function NewCheckDialog({
  table = "",
  fixed,
  onClose,
}: {
  table?: string;
  fixed?: boolean;
  onClose: () => void;
}) {
  const form = useForm(`check.${table}`, { ...NEW_CHECK, table });
  const { values } = form;
  const tables = useObjectNames("table");
  const cannotDivert = values.onFailure === "QUARANTINE" && !blamesRows(values);
  const name = values.name.trim() || suggestedName(values);
  return (
    <StatementDialog
      size="large"
      title={t.newCheck}
      description={t.newCheckHint}
      submitLabel={words.create}
      sql={checkSql(values)}
      done={(result) =>
        rowsOf(result).some(({ outcome }) => outcome !== "passed") ? t.createdFailing(name) : t.created(name)
      }
      form={form}
      onClose={onClose}
    >
      <Grid columns={2} gap={3}>
        <Field label={words.table}>
          <Input
            mono
            autoFocus={!table}
            disabled={fixed}
            value={values.table}
            suggestions={tables}
            onValue={(next) => form.set({ table: next, columns: [], column: "" })}
          />
        </Field>
        <Field label={t.expects}>
          <Select
            value={values.kind}
            onValue={(kind) => form.set({ kind, column: "" })}
            options={KINDS.map((value) => ({ value, label: t.kinds[value] }))}
          />
        </Field>
      </Grid>
      <Expectation form={form} tables={tables} />
      <Grid columns={2} gap={3}>
        <Field
          label={t.onFailure}
          hint={t.actionHints[values.onFailure]}
          error={cannotDivert && t.cannotDivert}
        >
          <Select
            {...form.bind("onFailure")}
            options={(["WARN", "QUARANTINE", "REJECT"] as const).map((value) => ({
              value,
              label: t.actions[value] ?? value,
            }))}
          />
        </Field>
        {takesShare(values.kind) && (
          <Field label={t.share} hint={t.shareHint}>
            <Input type="number" min={0} max={100} step="any" placeholder="100" {...form.bind("share")} />
          </Field>
        )}
        <Field label={words.name}>
          <Input mono {...form.bind("name")} placeholder={suggestedName(values)} />
        </Field>
        <Field label={t.dimension}>
          <Select
            {...form.bind("dimension")}
            placeholder={t.byKind}
            options={DIMENSIONS.map((value) => ({ value, label: t.measures[value] }))}
          />
        </Field>
      </Grid>
      <Checkbox label={t.runsNow} {...form.check("runsNow")} />
    </StatementDialog>
  );
}
