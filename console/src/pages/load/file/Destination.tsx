import { X } from "lucide-react";
import { namespaceParam, splitName } from "../../../api";
import { words } from "../../../i18n";
import { Checkbox, Field, IconButton, Inline, Input, Select, Stack } from "../../../ui";
import { useContents } from "../../catalog/data";
import { entryKey, nameOf, pathKey } from "../../catalog/entries";
import type { Description } from "../../catalog/table/columns";
import css from "./file.module.css";
import type { SettingsProps } from "./FormatOptions";
import { t } from "./messages";
import { type Mapped, transformsFor } from "./plan";

/** Browsers draw every suggestion. */
const MOST_SUGGESTED = 200;

export interface DestinationProps extends SettingsProps {
  columns: Mapped[];
  existing: Description | null | undefined;
}

export function Destination({ columns, existing, settings, change }: DestinationProps) {
  const contents = useContents().data;
  const levels = splitName(settings.namespace.trim());
  const namespaces = contents?.all
    .filter(({ type }) => type === "namespace")
    .map(({ path }) => namespaceParam(path));
  const tables = contents?.inside.get(pathKey(levels))?.filter(({ type }) => type === "table");
  const isNewNamespace = contents && !contents.byKey.has(entryKey({ type: "namespace", path: levels }));
  const flat = columns.filter(({ omitted, type }) => !omitted && !type.includes("<"));
  const named = (source: string) => flat.find((column) => column.source.name === source);
  const primary = existing?.facts.get("Primary key");
  const unknown = columns.filter(({ omitted, isKnown }) => !omitted && !isKnown).length;

  const adder = (
    label: string,
    taken: string[],
    hint: string,
    add: (column: Mapped) => void,
    required = false,
  ) => (
    <Field label={label} hint={hint}>
      <Select
        value=""
        required={required}
        placeholder={t.addColumn}
        onValue={(source) => flat.filter((column) => column.source.name === source).forEach(add)}
        options={flat
          .filter(({ source }) => !taken.includes(source.name))
          .map(({ source, name }) => ({ value: source.name, label: name }))}
      />
    </Field>
  );
  const key = settings.key.filter(named);
  const keyFields = (
    <Stack gap={1}>
      {adder(
        existing ? t.matchOn : t.primaryKey,
        key,
        existing ? t.matchOnHint : t.primaryKeyHint,
        ({ source }) => change({ key: [...key, source.name] }),
        Boolean(existing) && key.length === 0,
      )}
      {key.map((source) => (
        <Inline key={source} className={css.chosen}>
          <code>{named(source)?.name}</code>
          <IconButton
            small
            icon={X}
            label={t.removeFromKey(source)}
            onClick={() => change({ key: key.filter((other) => other !== source) })}
          />
        </Inline>
      ))}
    </Stack>
  );
  const partitioning = settings.partitioning.filter(({ column }) => named(column));
  const partitionFields = (
    <Stack gap={1}>
      {adder(
        t.partitionBy,
        partitioning.map(({ column }) => column),
        t.partitionHint,
        ({ source, type }) =>
          change({
            partitioning: [...partitioning, { column: source.name, transform: transformsFor(type)[0] ?? "" }],
          }),
      )}
      {partitioning.map(({ column, transform }, place) => (
        <Inline key={column} className={css.chosen}>
          <code>{named(column)?.name}</code>
          <Select
            aria-label={t.transformOf(column)}
            value={transform}
            onValue={(transform) => change({ partitioning: partitioning.with(place, { column, transform }) })}
            options={[...new Set([...transformsFor(named(column)?.type ?? ""), transform])].map((value) => ({
              value,
              label: (t.transforms as Record<string, string>)[value] ?? value,
            }))}
          />
          <IconButton
            small
            icon={X}
            label={t.removeFromPartitioning(column)}
            onClick={() => change({ partitioning: partitioning.toSpliced(place, 1) })}
          />
        </Inline>
      ))}
    </Stack>
  );

  return (
    <Stack gap={3}>
      <Field label={t.namespace} hint={isNewNamespace && t.newNamespace}>
        <Input
          required
          mono
          value={settings.namespace}
          onValue={(namespace) => change({ namespace })}
          suggestions={namespaces?.slice(0, MOST_SUGGESTED)}
        />
      </Field>
      <Field label={words.table} hint={existing ? t.tableExists : t.newTable}>
        <Input
          required
          mono
          value={settings.table}
          onValue={(table) => change({ table })}
          suggestions={tables?.slice(0, MOST_SUGGESTED).map(nameOf) ?? []}
        />
      </Field>
      {existing ? (
        <>
          <Field label={t.mode} hint={primary && settings.mode !== "overwrite" && t.keyed(primary)}>
            <Select
              value={settings.mode}
              onValue={(mode) => change({ mode, key: [] })}
              options={(["append", "upsert", "overwrite"] as const).map((value) => ({
                value,
                label: t.modes[value],
              }))}
            />
          </Field>
          {settings.mode === "upsert" && !primary && keyFields}
          {(unknown > 0 || settings.addsColumns) && (
            <Checkbox
              label={t.addColumns}
              hint={t.addColumnsHint(unknown)}
              checked={settings.addsColumns}
              onValue={(addsColumns) => change({ addsColumns })}
            />
          )}
        </>
      ) : (
        flat.length > 0 && (
          <>
            {keyFields}
            {partitionFields}
          </>
        )
      )}
      <Checkbox
        label={t.quarantine}
        hint={settings.quarantines ? t.quarantineOn(`${settings.table}_rejects`) : t.quarantineOff}
        checked={settings.quarantines}
        onValue={(quarantines) => change({ quarantines })}
      />
    </Stack>
  );
}
