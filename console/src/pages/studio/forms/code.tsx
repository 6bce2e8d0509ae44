/** The forms of the steps that a user writes: SQL, Python, JavaScript and templates. */
import { Puzzle } from "lucide-react";
import { useMemo, useState } from "react";
import { ApiError } from "../../../api";
import { Editor } from "../../../editor";
import { Button, Callout, Checkbox, Field, Input, Muted, Segmented, SqlBlock } from "../../../ui";
import { valuesOf } from "../compile/template";
import { t } from "../messages";
import type { Column } from "../model/canvas";
import { type Parameter, readTemplate } from "../model/template";
import { TemplateDialog } from "../templates/TemplateDialog";
import { useTemplates } from "../templates/useTemplates";
import css from "./forms.module.css";
import { ColumnChecks, ColumnSelect, type FormProps, Group, optionsOf, Rows, TableInput } from "./parts";

const TYPES = [
  "STRING",
  "BIGINT",
  "INT",
  "DOUBLE",
  "DECIMAL(18,2)",
  "BOOLEAN",
  "DATE",
  "TIMESTAMP",
  "ARRAY<STRING>",
];

/** The line at which the server found fault with the code, for the editor to mark. */
function useMark(error?: Error) {
  return useMemo(() => {
    if (!(error instanceof ApiError)) return null;
    const message = [error.message, ...error.causes].join(": ");
    const line = error.line ?? Number(/\bline (\d+)/.exec(message)?.[1]);
    return line ? { message, line, column: error.line ? error.column : 1, isVague: !error.line } : null;
  }, [error]);
}

export function SqlForm({ settings: { sql }, set, finding }: FormProps<"sql">) {
  const [isSaving, setSaving] = useState(false);
  const names = finding?.inputs.flatMap((columns) => columns?.map(({ name }) => name) ?? []);
  return (
    <>
      <Group label={t.query} hint={`${t.sqlHint} ${t.parametersHint}`}>
        <Editor
          complete
          label={t.query}
          minLines={8}
          columns={names}
          problem={useMark(finding?.error)}
          value={sql}
          onChange={(typed) => set({ sql: typed })}
        />
      </Group>
      <Button small icon={Puzzle} className={css.add} onClick={() => setSaving(true)}>
        {t.makeOperator}
      </Button>
      {isSaving && <TemplateDialog sql={sql} onClose={() => setSaving(false)} />}
    </>
  );
}

export function ScriptForm({
  kind,
  settings: { over, reads, outputs, code },
  set,
  columns,
  finding,
}: FormProps<"python" | "javascript">) {
  return (
    <>
      <Group label={t.runsOver} hint={t.overHints[over]}>
        <Segmented
          label={t.runsOver}
          value={over}
          onValue={(chosen) => set({ over: chosen })}
          options={optionsOf(["row", "rows"], t.overs)}
        />
      </Group>
      <Group label={t.code} hint={t.languageHints[kind]}>
        <Editor
          language={kind}
          label={t.code}
          minLines={6}
          problem={useMark(finding?.error)}
          value={code}
          onChange={(typed) => set({ code: typed })}
        />
      </Group>
      <ColumnChecks
        isAllByDefault
        label={t.reads}
        hint={t.readsHint}
        columns={columns}
        value={reads}
        onValue={(names) => set({ reads: names })}
      />
      <Rows
        label={t.returns}
        addLabel={t.addColumn}
        rows={outputs}
        blank={{ name: "", type: "STRING" }}
        onRows={(all) => set({ outputs: all })}
      >
        {({ name, type }, edit) => (
          <>
            <Input
              mono
              aria-label={t.newName}
              placeholder={t.newName}
              value={name}
              onValue={(typed) => edit({ name: typed })}
            />
            <Input
              mono
              aria-label={t.columnType}
              suggestions={TYPES}
              value={type}
              onValue={(typed) => edit({ type: typed })}
            />
          </>
        )}
      </Rows>
    </>
  );
}

interface ValueProps {
  parameter: Parameter;
  columns: readonly Column[];
  texts: string[];
  onTexts: (texts: string[]) => void;
}

function ValueField({ parameter: { name, label: own, type }, columns, texts, onTexts }: ValueProps) {
  const [label, value, onValue] = [own || name, texts[0] ?? "", (text: string) => onTexts([text])];
  if (type === "columns")
    return <ColumnChecks label={label} columns={columns} value={texts} onValue={onTexts} />;
  if (type === "boolean")
    return (
      <Checkbox
        label={label}
        checked={value.toLowerCase() === "true"}
        onValue={(isOn) => onValue(String(isOn))}
      />
    );
  return (
    <Field label={label}>
      {type === "column" ? (
        <ColumnSelect columns={columns} value={value} onValue={onValue} />
      ) : type === "table" ? (
        <TableInput value={value} onValue={onValue} />
      ) : (
        <Input
          mono={type === "name"}
          type={type === "date" ? "date" : "text"}
          inputMode={type === "number" ? "decimal" : undefined}
          value={value}
          onValue={onValue}
        />
      )}
    </Field>
  );
}

export function TemplateForm({ settings, set, finding }: FormProps<"template">) {
  const { name, owner, template, values } = settings;
  const listed = useTemplates().data?.find((own) => own.name === name && own.owner === owner);
  const latest = listed && readTemplate(listed);
  const all = finding?.inputs.flatMap((own) => own ?? []) ?? [];
  const columns = all.filter((column, place) => all.findIndex((own) => own.name === column.name) === place);
  return (
    <>
      {template.description && <Muted>{template.description}</Muted>}
      {latest && JSON.stringify(latest) !== JSON.stringify(readTemplate(template)) && (
        <Callout
          action={
            <Button small onClick={() => set({ template: latest })}>
              {t.update}
            </Button>
          }
        >
          {t.templateChanged}
        </Callout>
      )}
      {template.parameters.map((parameter) => (
        <ValueField
          key={parameter.name}
          parameter={parameter}
          columns={columns}
          texts={valuesOf(settings, parameter)}
          onTexts={(texts) =>
            set({
              values: [
                ...values.filter((own) => own.name !== parameter.name),
                { name: parameter.name, texts },
              ],
            })
          }
        />
      ))}
      <Group label={t.templateOf(name, owner)}>
        <SqlBlock sql={template.sql} editable={false} maxHeight={200} />
      </Group>
    </>
  );
}
