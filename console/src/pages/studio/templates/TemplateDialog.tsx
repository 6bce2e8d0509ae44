import { DOCUMENTS, readDraft, saveDocument, useAction, useDraft } from "../../../api";
import { Editor } from "../../../editor";
import { words } from "../../../i18n";
import { Checkbox, confirmDiscard, Field, FormDialog, Grid, Input, Muted, Select } from "../../../ui";
import { checkTemplate, placeholdersOf } from "../compile/template";
import css from "../forms/forms.module.css";
import { Group, optionsOf } from "../forms/parts";
import { t } from "../messages";
import {
  type Parameter,
  PARAMETER_TYPES,
  readParameter,
  readTemplate,
  TEMPLATE_KIND,
} from "../model/template";
import type { StoredTemplate } from "./useTemplates";

const EXAMPLE =
  "SELECT *\nFROM input\nQUALIFY row_number() OVER (PARTITION BY {{group}} ORDER BY {{measure}} DESC) <= {{count}}";
const EXAMPLE_PARAMETERS = [
  { name: "group", type: "columns" },
  { name: "measure" },
  { name: "count", type: "number", initial: "3" },
];

interface TemplateDialogProps {
  /** One to change, or if it is another user's, to copy. */
  stored?: StoredTemplate;
  /** What a new one starts from. */
  sql?: string;
  onClose: () => void;
}

export function TemplateDialog({ stored, sql, onClose }: TemplateDialogProps) {
  const own = stored?.is_own ? stored : undefined;
  const key = `studio.operator.${JSON.stringify([stored?.owner, stored?.name, sql !== undefined])}`;
  const [form, setForm, discard] = useDraft(key, {
    ...readTemplate(stored ?? { sql: sql ?? EXAMPLE, parameters: sql ? [] : EXAMPLE_PARAMETERS }),
    name: stored?.name ?? "",
    shared: own?.shared ?? false,
    version: own?.version ?? 0,
  });
  const set = (changed: Partial<typeof form>) => setForm((last) => ({ ...last, ...changed }));
  // The SQL says which parameters there are. What was said of one is kept while its name is being retyped.
  const names = [...new Set(placeholdersOf(form.sql).map(({ name }) => name))];
  const parameters = names.map(
    (name) => form.parameters.find((known) => known.name === name) ?? readParameter({ name }),
  );
  const edit = (parameter: Parameter) =>
    set({ parameters: [...form.parameters.filter(({ name }) => name !== parameter.name), parameter] });
  const close = () => {
    discard();
    onClose();
  };
  const cancel = async () => {
    if (readDraft(key) === undefined || (await confirmDiscard())) close();
  };
  const save = useAction(
    async () => {
      checkTemplate(form.sql);
      const body = JSON.stringify(readTemplate({ ...form, parameters }));
      await saveDocument({
        kind: TEMPLATE_KIND,
        name: form.name.trim(),
        body,
        shared: form.shared,
        version: form.version,
      });
    },
    { inlineError: true, outdates: DOCUMENTS, success: t.operatorSaved, onSuccess: close },
  );
  return (
    <FormDialog
      size="large"
      title={own ? t.editOperator : stored ? t.copyOperator : t.newOperator}
      description={own && t.editOperatorHint}
      submitLabel={words.save}
      action={save}
      onSubmit={save.mutate}
      onClose={() => void cancel()}
      footer={
        <Checkbox label={t.shareOperator} checked={form.shared} onValue={(shared) => set({ shared })} />
      }
    >
      <Grid gap={3}>
        <Field label={words.name}>
          <Input
            autoFocus={!own}
            required
            disabled={Boolean(own)}
            value={form.name}
            onValue={(name) => set({ name })}
          />
        </Field>
        <Field label={words.description}>
          <Input value={form.description} onValue={(description) => set({ description })} />
        </Field>
      </Grid>
      <Group label={t.query} hint={t.templateSqlHint}>
        <Editor
          complete
          label={t.query}
          minLines={5}
          value={form.sql}
          onChange={(typed) => set({ sql: typed })}
        />
      </Group>
      <Group label={t.parameters}>
        {parameters.map((parameter) => (
          <div key={parameter.name} role="group" aria-label={parameter.name} className={css.parameter}>
            <code>{`{{${parameter.name}}}`}</code>
            <Select
              aria-label={words.type}
              options={optionsOf(PARAMETER_TYPES, t.parameterTypes)}
              value={parameter.type}
              onValue={(type) => edit({ ...parameter, type })}
            />
            <Input
              aria-label={t.label}
              placeholder={t.label}
              value={parameter.label}
              onValue={(label) => edit({ ...parameter, label })}
            />
            <Input
              aria-label={t.initial}
              placeholder={t.initial}
              value={parameter.initial}
              onValue={(initial) => edit({ ...parameter, initial })}
            />
          </div>
        ))}
        {parameters.length === 0 && <Muted small>{t.noParameters}</Muted>}
      </Group>
    </FormDialog>
  );
}
