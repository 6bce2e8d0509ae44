/** The forms of the operators that need no code. */
import { Editor } from "../../../editor";
import { words } from "../../../i18n";
import { Field, Input, Segmented, Select } from "../../../ui";
import { masksFor } from "../compile/mask";
import { measureName } from "../compile/operators";
import { isNumeric, isTemporal } from "../compile/values";
import { t } from "../messages";
import { type Column, GRAINS, JOINS, MASKS, MEASURES, type Settings, TESTS } from "../model/canvas";
import css from "./forms.module.css";
import { ColumnChecks, ColumnSelect, type FormProps, Group, optionsOf, Rows, typeOf } from "./parts";

const namesOf = (columns: readonly Column[]) => columns.map(({ name }) => name);

export function FilterForm({ settings: { match, rules, sql }, set, columns }: FormProps<"filter">) {
  return (
    <>
      <Group label={t.keepRows}>
        <Segmented
          label={t.keepRows}
          value={match}
          onValue={(chosen) => set({ match: chosen })}
          options={optionsOf(["all", "any", "sql"], t.matches)}
        />
      </Group>
      {match === "sql" ? (
        <Group label={t.condition} hint={t.parametersHint}>
          <Editor
            complete
            label={t.condition}
            columns={namesOf(columns)}
            value={sql}
            onChange={(typed) => set({ sql: typed })}
          />
        </Group>
      ) : (
        <Rows<(typeof rules)[number]>
          label={t.conditions}
          addLabel={t.addCondition}
          rows={rules}
          blank={{ column: "", test: "=", value: "" }}
          onRows={(all) => set({ rules: all })}
        >
          {({ column, test, value }, edit) => (
            <>
              <ColumnSelect
                label={t.column}
                columns={columns}
                value={column}
                onValue={(name) => edit({ column: name })}
              />
              <Select
                aria-label={t.test}
                options={optionsOf(TESTS, t.tests)}
                value={test}
                onValue={(chosen) => edit({ test: chosen })}
              />
              {test !== "null" && test !== "present" && (
                <Input
                  aria-label={t.value}
                  className={css.wide}
                  placeholder={test === "in" ? t.commaSeparated : (typeOf(columns, column) ?? t.value)}
                  value={value}
                  onValue={(typed) => edit({ value: typed })}
                />
              )}
            </>
          )}
        </Rows>
      )}
    </>
  );
}

export function ColumnsForm({ settings: { keep, computed }, set, columns }: FormProps<"columns">) {
  return (
    <>
      <ColumnChecks
        isAllByDefault
        label={t.keep}
        columns={columns}
        value={keep}
        onValue={(names) => set({ keep: names })}
      />
      <Rows
        label={t.computed}
        hint={t.computedHint}
        addLabel={t.addColumn}
        rows={computed}
        blank={{ name: "", sql: "" }}
        onRows={(all) => set({ computed: all })}
      >
        {({ name, sql }, edit) => (
          <>
            <Input
              mono
              aria-label={t.newName}
              placeholder={t.newName}
              className={css.wide}
              value={name}
              onValue={(typed) => edit({ name: typed })}
            />
            <div className={css.wide}>
              <Editor
                complete
                label={t.expression}
                placeholder={t.expression}
                minLines={1}
                columns={namesOf(columns)}
                value={sql}
                onChange={(typed) => edit({ sql: typed })}
              />
            </div>
          </>
        )}
      </Rows>
    </>
  );
}

export function JoinForm({ settings: { type, keys, take }, set, columns, finding }: FormProps<"join">) {
  const others = finding?.inputs[1] ?? [];
  return (
    <>
      <Field label={words.type} hint={t.joinHints[type]}>
        <Select
          options={optionsOf(JOINS, t.joins)}
          value={type}
          onValue={(chosen) => set({ type: chosen })}
        />
      </Field>
      <Rows
        label={t.matchOn}
        addLabel={t.addPair}
        rows={keys}
        blank={{ left: "", right: "" }}
        onRows={(all) => set({ keys: all })}
      >
        {({ left, right }, edit) => (
          <>
            <ColumnSelect
              label={t.leftColumn}
              placeholder={t.leftColumn}
              columns={columns}
              value={left}
              onValue={(name) => edit({ left: name, right: right || (typeOf(others, name) ? name : "") })}
            />
            <ColumnSelect
              label={t.rightColumn}
              placeholder={t.rightColumn}
              columns={others}
              value={right}
              onValue={(name) => edit({ right: name })}
            />
          </>
        )}
      </Rows>
      {type !== "semi" && type !== "anti" && (
        <ColumnChecks
          isAllByDefault
          label={t.takeFromRight}
          hint={t.takeHint}
          columns={others}
          value={take}
          onValue={(names) => set({ take: names })}
        />
      )}
    </>
  );
}

export function AggregateForm({ settings: { groups, measures }, set, columns }: FormProps<"aggregate">) {
  const isTime = (name: string) => isTemporal(typeOf(columns, name) ?? "");
  return (
    <>
      <Rows<(typeof groups)[number]>
        label={t.groupBy}
        addLabel={t.addGroup}
        rows={groups}
        blank={{ column: "", grain: "value" }}
        onRows={(all) => set({ groups: all })}
      >
        {({ column, grain }, edit) => (
          <>
            <ColumnSelect
              label={t.column}
              columns={columns}
              value={column}
              onValue={(name) => edit({ column: name, grain: "value" })}
            />
            {(isTime(column) || grain !== "value") && (
              <Select
                aria-label={t.grain}
                options={optionsOf(GRAINS, t.grains)}
                value={grain}
                onValue={(chosen) => edit({ grain: chosen })}
              />
            )}
          </>
        )}
      </Rows>
      <Rows<(typeof measures)[number]>
        label={t.measures}
        addLabel={t.addMeasure}
        rows={measures}
        blank={{ measure: "sum", column: "", name: "" }}
        onRows={(all) => set({ measures: all })}
      >
        {(own, edit) => (
          <>
            <Select
              aria-label={t.measure}
              options={optionsOf(MEASURES, t.measureNames)}
              value={own.measure}
              onValue={(measure) => edit({ measure })}
            />
            {own.measure !== "rows" && (
              <ColumnSelect
                label={t.column}
                columns={
                  ["sum", "avg", "median"].includes(own.measure)
                    ? columns.filter(({ type }) => isNumeric(type))
                    : columns
                }
                value={own.column}
                onValue={(column) => edit({ column })}
              />
            )}
            <Input
              mono
              aria-label={t.newName}
              placeholder={measureName(own)}
              value={own.name}
              onValue={(name) => edit({ name })}
            />
          </>
        )}
      </Rows>
    </>
  );
}

export function DeduplicateForm({ settings: { keys, by, keep }, set, columns }: FormProps<"deduplicate">) {
  return (
    <>
      <ColumnChecks
        isAllByDefault
        label={t.sameIf}
        columns={columns}
        value={keys}
        onValue={(names) => set({ keys: names })}
      />
      {keys.length > 0 && (
        <Group label={t.rowThatStays} hint={t.rowThatStaysHint}>
          <Segmented
            label={t.rowThatStays}
            value={keep}
            onValue={(chosen) => set({ keep: chosen })}
            options={optionsOf(["greatest", "least"], t.keeps)}
          />
          <ColumnSelect
            label={t.decidingColumn}
            columns={columns}
            value={by}
            onValue={(name) => set({ by: name })}
          />
        </Group>
      )}
    </>
  );
}

export function MaskForm({ settings: { rules }, set, columns }: FormProps<"mask">) {
  type Rule = Settings<"mask">["rules"][number];
  const fitting = (name: string) => (typeOf(columns, name) ? masksFor(typeOf(columns, name) ?? "") : MASKS);
  const hint = rules.some(({ mask }) => mask === "hash") ? t.hashHint : t.maskHint;
  return (
    <Rows<Rule>
      label={t.masks}
      hint={hint}
      addLabel={t.addColumn}
      rows={rules}
      blank={{ column: "", mask: "null", first: 1, last: 1 }}
      onRows={(all) => set({ rules: all })}
    >
      {({ column, mask, first, last }, edit) => (
        <>
          <ColumnSelect
            label={t.column}
            columns={columns}
            value={column}
            onValue={(name) => edit({ column: name, mask: fitting(name).includes(mask) ? mask : "null" })}
          />
          <Select
            aria-label={t.mask}
            options={optionsOf(
              MASKS.filter((own) => own === mask || fitting(column).includes(own)),
              t.maskNames,
            )}
            value={mask}
            onValue={(chosen) => edit({ mask: chosen })}
          />
          {mask === "partial" && (
            <>
              <Field label={t.keepFirst}>
                <Input
                  type="number"
                  min={0}
                  value={first}
                  onValue={(typed) => edit({ first: Number(typed) || 0 })}
                />
              </Field>
              <Field label={t.keepLast}>
                <Input
                  type="number"
                  min={0}
                  value={last}
                  onValue={(typed) => edit({ last: Number(typed) || 0 })}
                />
              </Field>
            </>
          )}
        </>
      )}
    </Rows>
  );
}
