import { Pencil, Plus, X } from "lucide-react";
import { useState } from "react";
import { runSql, useAction, useDraft } from "../../api";
import { words } from "../../i18n";
import { Button, Field, FormDialog, IconButton, Inline, Input, Select, Stack, Textarea } from "../../ui";
import css from "./catalog.module.css";
import { atomically, type Labelled, type Labels, labelStatements } from "./labels";
import { TagBadges } from "./looks";
import { t } from "./messages";

const LAYERS = ["ODS", "DWD", "DWS", "DM", "DIM", "ADS"] as const;

export interface LabelsProps {
  of: Labelled;
  labels: Labels;
  /** Another catalog's tables have a description and nothing else. */
  onlyDescription?: boolean;
}

export function LabelsDialog({
  of,
  labels,
  onlyDescription,
  onClose,
}: LabelsProps & { onClose: () => void }) {
  // The draft keeps what it began from, so that saving it later undoes nobody else's change.
  const [{ old, next }, setDraft, discard] = useDraft(`labels.${JSON.stringify(of)}`, {
    old: labels,
    next: labels,
  });
  const change = (some: Partial<Labels>) => setDraft({ old, next: { ...next, ...some } });
  const setTag = (place: number, tag: [string, string]) => change({ tags: next.tags.with(place, tag) });
  const close = () => {
    discard();
    onClose();
  };
  const statements = labelStatements(of, old, next);
  const save = useAction(() => runSql(atomically(statements)), {
    inlineError: true,
    success: words.saved,
    onSuccess: close,
  });
  return (
    <FormDialog
      title={t.describe((of.column ?? of.path).join("."))}
      submitLabel={words.save}
      action={save}
      onSubmit={statements.length ? save.mutate : close}
      onClose={close}
    >
      <Field label={words.description} hint={onlyDescription ? undefined : t.descriptionHint}>
        <Textarea autoFocus value={next.description} onValue={(description) => change({ description })} />
      </Field>
      {!onlyDescription && (
        <Stack gap={2} role="group" aria-label={t.tags}>
          {next.tags.map(([name, value], place) => (
            <Inline key={place}>
              <Input
                aria-label={t.tagName}
                placeholder={t.tagName}
                autoFocus={!name}
                maxLength={256}
                value={name}
                onValue={(name) => setTag(place, [name, value])}
              />
              <Input
                aria-label={t.tagValue}
                placeholder={t.tagValue}
                maxLength={256}
                value={value}
                onValue={(value) => setTag(place, [name, value])}
              />
              <IconButton
                icon={X}
                label={t.removeTag(name)}
                onClick={() => change({ tags: next.tags.toSpliced(place, 1) })}
              />
            </Inline>
          ))}
          <div>
            <Button small icon={Plus} onClick={() => change({ tags: [...next.tags, ["", ""]] })}>
              {t.addTag}
            </Button>
          </div>
        </Stack>
      )}
      {!onlyDescription && !of.column && (
        <Field label={t.layer} hint={t.layerHint}>
          <Select
            value={next.layer}
            onValue={(layer) => change({ layer })}
            placeholder={t.layerInherited}
            options={LAYERS.map((value) => ({ value, label: `${value} · ${t.layers[value]}` }))}
          />
        </Field>
      )}
    </FormDialog>
  );
}

/** A description with its tags, under a page's title. */
export function LabelsLine({ editable, ...props }: LabelsProps & { editable: boolean }) {
  const [editing, setEditing] = useState(false);
  const { description, tags } = props.labels;
  return (
    <div className={css.labels}>
      {(description || !editable) && <p>{description || t.noDescription}</p>}
      <TagBadges tags={Object.fromEntries(tags)} />
      {editable &&
        (description ? (
          <IconButton small icon={Pencil} label={t.editLabels} onClick={() => setEditing(true)} />
        ) : (
          <Button small variant="ghost" icon={Pencil} onClick={() => setEditing(true)}>
            {t.addDescription}
          </Button>
        ))}
      {editing && <LabelsDialog {...props} onClose={() => setEditing(false)} />}
    </div>
  );
}
