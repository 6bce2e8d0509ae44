/** The controls that the steps' forms share. */
import { Plus, X } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Button, Checkbox, IconButton, Input, Muted, SearchInput, Select } from "../../../ui";
import type { Finding } from "../compile/analyse";
import { sameName } from "../compile/values";
import { t } from "../messages";
import type { Column, Kind, Settings } from "../model/canvas";
import { useTables } from "../tables";
import css from "./forms.module.css";

export interface FormProps<K extends Kind> {
  kind: K;
  settings: Settings<K>;
  set: (change: Partial<Settings<K>>) => void;
  /** Those of the first input. */
  columns: readonly Column[];
  finding?: Finding;
}

export const optionsOf = <const Value extends string>(
  values: readonly Value[],
  labels: Record<NoInfer<Value>, string>,
) => values.map((value) => ({ value, label: labels[value] }));

export const typeOf = (columns: readonly Column[], name: string) =>
  columns.find((own) => sameName(own.name, name))?.type;

export function Group({ label, hint, children }: { label: string; hint?: ReactNode; children: ReactNode }) {
  return (
    <fieldset className={css.group}>
      <legend>{label}</legend>
      {children}
      {hint && <Muted small>{hint}</Muted>}
    </fieldset>
  );
}

interface ColumnSelectProps {
  /** Unless a `Field` labels it. */
  label?: string;
  columns: readonly Column[];
  value: string;
  onValue: (name: string) => void;
  placeholder?: string;
}

/** A column that the input has lost stays in view, so that the error about it makes sense. */
export function ColumnSelect({
  label,
  columns,
  value,
  placeholder = t.chooseColumn,
  onValue,
}: ColumnSelectProps) {
  const names = columns.map(({ name }) => name);
  const options = value === "" || names.includes(value) ? names : [...names, value];
  return (
    <Select aria-label={label} placeholder={placeholder} options={options} value={value} onValue={onValue} />
  );
}

interface ColumnChecksProps {
  label: string;
  hint?: string;
  columns: readonly Column[];
  value: readonly string[];
  onValue: (names: string[]) => void;
  /** Whether an empty list stands for all columns, also those that come later. */
  isAllByDefault?: boolean;
}

export function ColumnChecks({ label, hint, columns, value, onValue, isAllByDefault }: ColumnChecksProps) {
  const [search, setSearch] = useState("");
  const [isChoosing, setChoosing] = useState(false);
  const isAll = Boolean(isAllByDefault) && value.length === 0 && !isChoosing;
  const all = [
    ...columns,
    ...value.filter((name) => !typeOf(columns, name)).map((name) => ({ name, type: "?" })),
  ];
  const has = (name: string) => value.some((own) => sameName(own, name));
  const toggle = (name: string, isOn: boolean) => {
    setChoosing(true);
    onValue(all.map((own) => own.name).filter((own) => (own === name ? isOn : has(own))));
  };
  const chooseAll = (isOn: boolean) => {
    setChoosing(!isOn);
    onValue([]);
  };
  return (
    <Group label={label} hint={hint}>
      {isAllByDefault && <Checkbox label={t.allColumns} checked={isAll} onValue={chooseAll} />}
      {!isAll && all.length > 12 && (
        <SearchInput label={t.findColumn} value={search} onValue={setSearch} style={{ width: "100%" }} />
      )}
      {!isAll && (
        <div className={css.checks}>
          {all
            .filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()))
            .map(({ name, type }) => (
              <div key={name}>
                <Checkbox label={name} checked={has(name)} onValue={(isOn) => toggle(name, isOn)} />
                <code>{type}</code>
              </div>
            ))}
          {all.length === 0 && <Muted small>{t.noColumnsYet}</Muted>}
        </div>
      )}
    </Group>
  );
}

interface RowsProps<Row> {
  label: string;
  hint?: string;
  addLabel: string;
  rows: readonly Row[];
  blank: Row;
  onRows: (rows: Row[]) => void;
  children: (row: Row, set: (change: Partial<Row>) => void) => ReactNode;
}

/** A list of small forms, to which more can be added. */
export function Rows<Row>({ label, hint, addLabel, rows, blank, onRows, children }: RowsProps<Row>) {
  return (
    <Group label={label} hint={hint}>
      {rows.map((row, place) => (
        <div key={place} role="group" aria-label={`${label} ${place + 1}`} className={css.row}>
          <div>{children(row, (change) => onRows(rows.with(place, { ...row, ...change })))}</div>
          <IconButton small icon={X} label={t.removeRow} onClick={() => onRows(rows.toSpliced(place, 1))} />
        </div>
      ))}
      <Button small variant="ghost" icon={Plus} className={css.add} onClick={() => onRows([...rows, blank])}>
        {addLabel}
      </Button>
    </Group>
  );
}

export function TableInput({ value, onValue }: { value: string; onValue: (name: string) => void }) {
  const tables = useTables(value, 30);
  return (
    <Input
      mono
      placeholder="namespace.table"
      suggestions={tables?.map(({ name }) => name) ?? []}
      value={value}
      onValue={onValue}
    />
  );
}
