import { Cable, FolderSync, Radio, Send, Table2, Webhook } from "lucide-react";
import { joinName } from "../../../api";
import { words } from "../../../i18n";
import { useSearchParam } from "../../../ui";
import { type Catalog, isDatabase, useCatalogs, useContents } from "../../catalog/data";
import { type Entry, type EntryType, matchNames } from "../../catalog/entries";
import { FORMATS } from "../file/FormatOptions";
import { pipeTarget } from "../pipes/pipe";
import { DefinitionForm, type FieldSpec, type Section } from "./DefinitionForm";
import { t } from "./messages";
import { createPipe, type Values } from "./statement";

const KINDS = (
  [
    ["files", FolderSync],
    ["kafka", Radio],
    ["catalog", Cable],
    ["table", Table2],
    ["http", Webhook],
    ["publish", Send],
  ] as const
).map(([value, icon]) => ({ value, icon, label: t.sources[value], about: t.about[value] }));

type Kind = (typeof KINDS)[number]["value"];

const format = (placeholder: string, choices: string[]): FieldSpec => ({
  name: "format",
  label: t.format,
  placeholder,
  choices,
});

const START: FieldSpec = {
  name: "start",
  label: t.start,
  placeholder: t.earliest,
  choices: [{ value: "latest", label: t.latest }],
};

const TOPIC: FieldSpec[] = [
  { name: "brokers", label: t.brokers, placeholder: "kafka.example.com:9092", required: true },
  { name: "topic", label: t.topic, required: true },
];

const KAFKA_LOGIN: Section = {
  title: t.kafkaLogin,
  folded: true,
  fields: [
    {
      name: "security_protocol",
      label: t.protocol,
      placeholder: t.byDefault,
      choices: ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"],
    },
    {
      name: "sasl_mechanism",
      label: t.mechanism,
      placeholder: "PLAIN",
      choices: ["SCRAM-SHA-256", "SCRAM-SHA-512"],
    },
    { name: "username", label: t.user },
    { name: "password", label: t.password, look: "secret", hint: t.storedEncrypted },
    { name: "tls_ca", label: t.authority, look: "lines", hint: t.authorityHint },
  ],
};

const REGISTRY: FieldSpec[] = [
  {
    name: "registry",
    label: t.registry,
    placeholder: "https://registry.example.com",
    required: true,
    wide: true,
  },
  { name: "registry_username", label: t.registryUser },
  { name: "registry_password", label: t.registryPassword, look: "secret" },
];

function sectionsOf(
  kind: Kind,
  values: Values,
  entries: readonly Entry[],
  catalogs: readonly Catalog[],
): Section[] {
  const some = (type: EntryType, typed: string) =>
    matchNames(
      entries.filter((entry) => entry.type === type),
      typed,
    )
      .slice(0, 50)
      .map(({ path }) => joinName(path));
  const named = (name: string, label: string, type: EntryType, hint?: string): FieldSpec => ({
    name,
    label,
    hint,
    own: true,
    required: true,
    placeholder: type === "table" ? "namespace.name" : "ods",
    suggestions: (typed) => some(type, typed),
  });
  const databases = catalogs.filter(isDatabase).map(({ name }) => name);
  const source: Record<Kind, (FieldSpec | false)[]> = {
    files: [
      {
        name: "path",
        label: t.path,
        hint: t.pathHint,
        placeholder: "s3://bucket/orders/",
        required: true,
        wide: true,
        suggestions: () => some("volume", "").map((volume) => `volume://${volume}/`),
      },
      format(t.byContent, FORMATS),
      START,
    ],
    kafka: [
      ...TOPIC,
      format("json", ["csv", "avro", "debezium-json", "debezium-avro", "canal-json"]),
      START,
      ...(values.format?.endsWith("avro") ? REGISTRY : []),
    ],
    catalog: [
      {
        name: "catalog",
        own: true,
        label: t.catalog,
        required: true,
        placeholder: t.choose,
        choices: databases,
        hint: databases.length ? undefined : t.noDatabases,
      },
      {
        name: "mode",
        label: t.mirrorMode,
        hint: values.mode ? undefined : t.cdcHint,
        placeholder: t.cdc,
        choices: [
          { value: "incremental", label: t.incremental },
          { value: "snapshot", label: t.snapshot },
        ],
      },
      { name: "tables", label: t.tables, placeholder: "public.*", hint: t.tablesHint, required: true },
      { name: "exclude", label: t.exclude, placeholder: "public.tmp_*" },
      values.mode === "incremental" && {
        name: "cursor",
        label: t.cursor,
        placeholder: "updated_at",
        hint: t.cursorHint,
        required: true,
      },
    ],
    table: [named("from", t.sourceTable, "table"), START],
    http: [format(t.byContent, ["json", "csv", "log"])],
    publish: [named("from", t.sourceTable, "table"), START],
  };
  const intoTable: FieldSpec[] = [
    named("table", words.table, "table", t.tableHint),
    { name: "key", label: t.key, hint: t.keyHint },
    { name: "partition_by", label: t.partitionBy, placeholder: "days(event_time)" },
    {
      name: "add_columns",
      label: t.newColumns,
      placeholder: t.newColumnsRefused,
      choices: [{ value: "true", label: t.newColumnsAdded }],
    },
    {
      name: "on_error",
      label: t.badRows,
      placeholder: t.setAside,
      choices: [{ value: "fail", label: t.stop }],
    },
  ];
  const destinations: Partial<Record<Kind, FieldSpec[]>> = {
    catalog: [named("namespace", t.namespace, "namespace", t.namespaceHint)],
    publish: [
      ...TOPIC,
      format("json", ["debezium-json"]),
      { name: "key", label: t.key, hint: t.messageKeyHint },
    ],
  };
  const sections: (Section | false)[] = [
    {
      title: t.pipe,
      fields: [
        { name: "name", own: true, label: words.name, required: true },
        { name: "comment", label: words.description, look: "prose" },
      ],
    },
    { title: t.source, fields: source[kind] },
    { title: t.destination, fields: destinations[kind] ?? intoTable },
    (kind === "kafka" || kind === "publish") && KAFKA_LOGIN,
    !destinations[kind] && {
      title: t.transform,
      folded: true,
      fields: [
        {
          name: "query",
          own: true,
          label: t.transform,
          look: "query",
          hint: t.transformHint,
          placeholder: "SELECT id, upper(city) AS city FROM source",
        },
      ],
    },
    {
      title: t.moreOptions,
      folded: true,
      fields: [
        {
          name: "more",
          own: true,
          label: t.options,
          look: "lines",
          hint: t.moreHint,
          placeholder: "commit_interval = 10s",
        },
      ],
    },
  ];
  return sections.filter((section) => section !== false);
}

export function PipeForm() {
  const [[wanted, setKind], [catalog]] = [useSearchParam("source", "files"), useSearchParam("catalog")];
  const kind = KINDS.find(({ value }) => value === wanted)?.value ?? "files";
  const [entries, catalogs] = [useContents().data?.all ?? [], useCatalogs().data ?? []];
  return (
    <DefinitionForm
      object="PIPE"
      kinds={KINDS}
      kind={kind}
      onKind={setKind}
      given={catalog ? { catalog } : undefined}
      sections={(values) => sectionsOf(kind, values, entries, catalogs)}
      statement={createPipe}
      pageOf={pipeTarget}
    />
  );
}
