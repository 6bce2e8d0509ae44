import { Trash2, X } from "lucide-react";
import type { ComponentType } from "react";
import { Callout, ErrorNote, Field, IconButton, Input, Select } from "../../../ui";
import type { Editing } from "../canvas/useCanvas";
import { type Finding, healthOf } from "../compile/analyse";
import { inputName } from "../compile/fragment";
import { KINDS } from "../kinds";
import { t } from "../messages";
import type { Kind, Step } from "../model/canvas";
import { connect, feedersOf, mayConnect } from "../model/edit";
import { ScriptForm, SqlForm, TemplateForm } from "./code";
import { SourceForm, TargetForm } from "./ends";
import css from "./forms.module.css";
import { AggregateForm, ColumnsForm, DeduplicateForm, FilterForm, JoinForm, MaskForm } from "./operators";
import type { FormProps } from "./parts";

const FORMS: { [K in Kind]: ComponentType<FormProps<K>> } = {
  source: SourceForm,
  filter: FilterForm,
  columns: ColumnsForm,
  join: JoinForm,
  aggregate: AggregateForm,
  deduplicate: DeduplicateForm,
  mask: MaskForm,
  sql: SqlForm,
  python: ScriptForm,
  javascript: ScriptForm,
  template: TemplateForm,
  target: TargetForm,
};

function portLabel({ kind }: Step, port: number): string {
  if (kind === "join") return port === 0 ? t.leftInput : t.rightInput;
  return kind === "sql" || kind === "template" ? t.inputAs(inputName(port)) : t.input;
}

interface InspectorProps {
  step: Step;
  editing: Editing;
  finding?: Finding;
  onRemove: () => void;
  onClose: () => void;
}

/** The selected step's form. Its lists of inputs connect steps for those who do not drag. */
export function Inspector({
  step,
  editing: {
    canvas: { steps },
    change,
  },
  finding,
  onRemove,
  onClose,
}: InspectorProps) {
  const { icon: Icon, tone } = KINDS[step.kind];
  const Form = FORMS[step.kind] as ComponentType<FormProps<Kind>>;
  const edit = (changed: (own: Step) => object, topic: string) =>
    change(
      (canvas) => ({
        steps: canvas.steps.map((own) => (own.id === step.id ? { ...own, ...changed(own) } : own)),
      }),
      `${step.id} ${topic}`,
    );
  const feeders = steps
    .filter(({ id }) => mayConnect(steps, id, step.id))
    .map(({ id, name }) => ({ value: id, label: name }));
  const health = healthOf(finding);
  return (
    <section className={css.panel} aria-label={t.stepSettings}>
      <div className={css.head}>
        <Icon size={16} data-tone={tone} />
        <h2>{t.kinds[step.kind]}</h2>
        <IconButton small icon={Trash2} label={t.removeStep} onClick={onRemove} />
        <IconButton small icon={X} label={t.toJobSettings} onClick={onClose} />
      </div>
      <div className={css.body}>
        <div className={css.pair}>
          <Field label={t.stepName}>
            <Input value={step.name} onValue={(name) => edit(() => ({ name }), "name")} />
          </Field>
        </div>
        <div className={css.pair}>
          {feedersOf(steps, step).map((feeder, port) => (
            <Field key={port} label={portLabel(step, port)}>
              <Select
                placeholder={t.notConnected}
                options={feeders}
                value={feeder?.id ?? ""}
                onValue={(id) => change((canvas) => ({ steps: connect(canvas.steps, id, step.id, port) }))}
              />
            </Field>
          ))}
        </div>
        <Form
          kind={step.kind}
          settings={step.settings}
          set={(changed) =>
            edit((own) => ({ settings: { ...own.settings, ...changed } }), Object.keys(changed).join())
          }
          columns={finding?.inputs[0] ?? []}
          finding={finding}
        />
      </div>
      <div className={css.verdict} aria-live="polite">
        {health === "faulty" && <ErrorNote error={finding?.error} />}
        {health === "unfinished" && <Callout tone="neutral">{finding?.error?.message}</Callout>}
        {health === "waiting" && finding && <Callout tone="neutral">{t.waiting}</Callout>}
        {finding?.columns && (
          <details>
            <summary>{t.gives(finding.columns.length)}</summary>
            <div className={css.checks} tabIndex={0}>
              {finding.columns.map(({ name, type }) => (
                <div key={name}>
                  <span>{name}</span>
                  <code>{type}</code>
                </div>
              ))}
            </div>
          </details>
        )}
      </div>
    </section>
  );
}
