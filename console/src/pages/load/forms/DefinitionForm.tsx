import { useNavigate } from "@tanstack/react-router";
import { type LucideIcon, PlugZap } from "lucide-react";
import { type FormEvent, useRef, useState } from "react";
import { readDraft, runSql, useAction, writeDraft } from "../../../api";
import { Editor } from "../../../editor";
import {
  Button,
  Callout,
  Card,
  ErrorNote,
  Field,
  Inline,
  Input,
  Muted,
  Select,
  SqlBlock,
  Stack,
  type Target,
  Textarea,
  toast,
} from "../../../ui";
import { useAccess } from "../../catalog/data";
import { LoadFrame } from "../LoadFrame";
import css from "./forms.module.css";
import { t } from "./messages";
import { forDraft, hidden, type Option, optionsOf, readOptions, type Values } from "./statement";

export interface FieldSpec {
  /** The option's name, or for a field that is `own` the name under which the statement reads it. */
  name: string;
  label: string;
  hint?: string;
  placeholder?: string;
  required?: boolean;
  own?: boolean;
  look?: "secret" | "lines" | "query" | "prose";
  /** The empty one leaves the option out. */
  choices?: readonly (string | { value: string; label: string })[];
  suggestions?: (typed: string) => readonly string[];
  /** Takes a whole row. */
  wide?: boolean;
}

export interface Section {
  title: string;
  /** Closed until it is asked for, or holds a value. */
  folded?: boolean;
  fields: (FieldSpec | false)[];
}

export interface DefinitionFormProps {
  object: "PIPE" | "CATALOG";
  kinds: { value: string; label: string; about: string; icon: LucideIcon }[];
  kind: string;
  onKind: (kind: string) => void;
  /** From the address. They win over the draft. */
  given?: Values;
  sections: (values: Values) => Section[];
  statement: (kind: string, values: Values, options: readonly Option[]) => string;
  pageOf: (name: string) => Target;
}

/** A form that creates a pipe or a catalog. It shows its statement, and can test it first. */
export function DefinitionForm(props: DefinitionFormProps) {
  const { object, kinds, kind, onKind } = props;
  const isDenied = useAccess("LAKE").isDenied(`CREATE ${object}`);
  return (
    <LoadFrame>
      {isDenied && <Callout tone="warning">{t.lacks(`CREATE ${object}`)}</Callout>}
      <div role="radiogroup" aria-label={t.kind} className={css.kinds}>
        {kinds.map(({ value, label, about, icon: Icon }) => (
          <label key={value}>
            <input type="radio" name="kind" checked={value === kind} onChange={() => onKind(value)} />
            <strong>
              <Icon size={15} />
              {label}
            </strong>
            <Muted small>{about}</Muted>
          </label>
        ))}
      </div>
      {/* A secret that was typed for one system must not be sent to another. */}
      <Definition key={kind} {...props} />
    </LoadFrame>
  );
}

function Definition({ object, kind, given, sections: sectionsOf, statement, pageOf }: DefinitionFormProps) {
  const draft = `load.${object}.${kind}`;
  const [values, setValues] = useState<Values>(() => ({ ...readDraft<Values>(draft), ...given }));
  const [initial] = useState(values);
  const set = (name: string, value: string) => {
    const next = { ...values, [name]: value };
    setValues(next);
    writeDraft(draft, forDraft(next));
  };
  const sections = sectionsOf(values).map((section) => ({
    ...section,
    fields: section.fields.filter((field) => field !== false),
  }));
  const names = sections.flatMap(({ fields }) => fields).flatMap(({ name, own }) => (own ? [] : name));
  const options = optionsOf(names, values);
  const [sql, shown] = [statement(kind, values, options), statement(kind, values, options.map(hidden))];
  const { bad } = readOptions(values.more);

  const [form, navigate] = [useRef<HTMLFormElement>(null), useNavigate()];
  const test = useAction((sql: string) => runSql(`TEST ${sql}`), { inlineError: true, outdates: [] });
  const create = useAction((sql: string) => runSql(sql), {
    inlineError: true,
    onSuccess({ summary: { warnings } }) {
      const name = values.name?.trim() ?? "";
      writeDraft(draft, undefined);
      if (warnings.length) toast.warning(t.created(name), warnings.join("; "));
      else toast.success(t.created(name));
      void navigate(pageOf(name));
    },
  });
  const start = (action: typeof test, other: typeof test) => {
    if (!form.current?.reportValidity() || bad || action.isPending) return;
    other.reset();
    action.mutate(sql);
  };
  const submit = (event: FormEvent) => {
    event.preventDefault();
    start(create, test);
  };
  const passed = test.variables === sql ? test.data?.summary : undefined;

  return (
    <form ref={form} className={css.form} onSubmit={submit}>
      <Card flush className={css.fields}>
        {sections.map(({ title, folded, fields }) => {
          const controls = (
            <div className={css.grid}>
              {fields.map((field) => (
                <Control
                  key={field.name}
                  field={field}
                  value={values[field.name] ?? ""}
                  onValue={(value) => set(field.name, value)}
                  error={field.name === "more" && bad ? t.badLine(bad) : undefined}
                />
              ))}
            </div>
          );
          return folded ? (
            <details key={title} className={css.section} open={fields.some(({ name }) => initial[name])}>
              <summary>{title}</summary>
              {controls}
            </details>
          ) : (
            <section key={title} className={css.section}>
              <h2>{title}</h2>
              {controls}
            </section>
          );
        })}
      </Card>
      <Card title={t.willRun} description={sql !== shown && t.secretsHidden} className={css.statement}>
        <Stack gap={3}>
          <SqlBlock sql={shown} editable={sql === shown} maxHeight="45vh" />
          <div role="status" hidden={!passed}>
            {passed && (
              <Callout tone={passed.warnings.length ? "warning" : "success"} title={t.passed}>
                {[passed.message, ...passed.warnings].map((line) => (
                  <p key={line}>{line}</p>
                ))}
              </Callout>
            )}
          </div>
          <ErrorNote error={test.error ?? create.error} />
          <Inline className={css.buttons}>
            <Button icon={PlugZap} busy={test.isPending} onClick={() => start(test, create)}>
              {t.test}
            </Button>
            <Button type="submit" variant="primary" busy={create.isPending}>
              {t.create[object]}
            </Button>
          </Inline>
        </Stack>
      </Card>
    </form>
  );
}

interface ControlProps {
  field: FieldSpec;
  value: string;
  onValue: (value: string) => void;
  error?: string;
}

function Control({ field, value, onValue, error }: ControlProps) {
  const { label, hint, placeholder, required, look, choices, suggestions, wide } = field;
  const common = { value, onValue, placeholder, required };
  if (look === "query") {
    return (
      <Stack gap={1} className={css.wide}>
        <Editor
          label={label}
          language="sql"
          value={value}
          onChange={onValue}
          placeholder={placeholder}
          minLines={3}
        />
        <Muted small>{hint}</Muted>
      </Stack>
    );
  }
  return (
    <Field
      label={label}
      hint={hint}
      error={error}
      className={wide || look === "lines" ? css.wide : undefined}
    >
      {choices ? (
        <Select {...common} options={choices} />
      ) : look === "lines" ? (
        <Textarea mono {...common} />
      ) : look === "secret" ? (
        <Input type="password" autoComplete="new-password" {...common} />
      ) : (
        <Input mono={look !== "prose"} suggestions={suggestions?.(value)} {...common} />
      )}
    </Field>
  );
}
