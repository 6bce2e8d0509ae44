/** The forms of sources and targets. */
import { Callout, Field, Segmented, TableLink } from "../../../ui";
import { replacesTable } from "../compile/target";
import { isTemporal } from "../compile/values";
import { t } from "../messages";
import { type Column, WRITES } from "../model/canvas";
import { ColumnChecks, ColumnSelect, type FormProps, Group, optionsOf, TableInput } from "./parts";

const times = (columns: readonly Column[]) => columns.filter(({ type }) => isTemporal(type));

export function SourceForm({ settings, set, finding }: FormProps<"source">) {
  const columns = finding?.table ?? [];
  return (
    <>
      <Field label={t.table} hint={finding?.table && <TableLink name={settings.table} />}>
        <TableInput value={settings.table} onValue={(table) => set({ table })} />
      </Field>
      <Field label={t.windowColumn} hint={t.sourceWindowHint}>
        <ColumnSelect
          placeholder={t.allRows}
          columns={times(columns)}
          value={settings.windowColumn}
          onValue={(windowColumn) => set({ windowColumn })}
        />
      </Field>
      <ColumnChecks
        isAllByDefault
        label={t.columns}
        columns={columns}
        value={settings.columns}
        onValue={(names) => set({ columns: names })}
      />
    </>
  );
}

export function TargetForm({ settings, set, columns, finding }: FormProps<"target">) {
  const { table, write } = settings;
  const hint = finding?.table ? <TableLink name={table} /> : finding?.columns && t.willBeCreated;
  return (
    <>
      <Field label={t.table} hint={hint}>
        <TableInput value={table} onValue={(typed) => set({ table: typed })} />
      </Field>
      <Group label={t.eachRun} hint={t.writeHints[write]}>
        <Segmented
          label={t.eachRun}
          value={write}
          onValue={(chosen) => set({ write: chosen })}
          options={optionsOf(WRITES, t.writes)}
        />
      </Group>
      {write === "overwrite" && (
        <Field label={t.windowColumn} hint={t.targetWindowHint}>
          <ColumnSelect
            placeholder={t.allRows}
            columns={times(columns)}
            value={settings.windowColumn}
            onValue={(windowColumn) => set({ windowColumn })}
          />
        </Field>
      )}
      {write === "upsert" && (
        <ColumnChecks
          label={t.key}
          columns={columns}
          value={settings.keys}
          onValue={(keys) => set({ keys })}
        />
      )}
      {finding?.table && replacesTable(settings) && <Callout tone="warning">{t.replacesRows}</Callout>}
    </>
  );
}
