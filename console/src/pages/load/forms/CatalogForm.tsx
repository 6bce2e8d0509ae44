import { Boxes, Database, FileArchive, Leaf, Snowflake } from "lucide-react";
import { words } from "../../../i18n";
import { namespaceTarget, useSearchParam } from "../../../ui";
import { DefinitionForm, type FieldSpec, type Section } from "./DefinitionForm";
import { t } from "./messages";
import { createCatalog } from "./statement";

const KINDS = [
  { value: "postgres", label: "PostgreSQL", about: t.about.postgres, icon: Database },
  { value: "mysql", label: "MySQL", about: t.about.mysql, icon: Database },
  { value: "mongodb", label: "MongoDB", about: t.about.mongodb, icon: Leaf },
  { value: "sqlite", label: "SQLite", about: t.about.sqlite, icon: FileArchive },
  { value: "hive", label: "Hive Metastore", about: t.about.hive, icon: Boxes },
  { value: "rest", label: "Iceberg REST", about: t.about.rest, icon: Snowflake },
];

const address = (placeholder: string, hint?: string, label = t.address): FieldSpec => ({
  name: "uri",
  label,
  placeholder,
  hint,
  required: true,
  wide: true,
});

const LOGIN: FieldSpec[] = [
  { name: "user", label: t.user },
  { name: "password", label: t.password, look: "secret", hint: t.storedEncrypted },
];

const tls = (name: string, choices: string[]): FieldSpec => ({
  name,
  label: "TLS",
  placeholder: t.ifOffered,
  choices,
});

const CONNECTIONS: Record<string, FieldSpec[]> = {
  postgres: [
    address("postgres://db.example.com:5432/shop"),
    ...LOGIN,
    tls("sslmode", ["disable", "require", "verify-ca", "verify-full"]),
  ],
  mysql: [
    address("mysql://db.example.com:3306/shop"),
    ...LOGIN,
    tls("ssl-mode", ["disabled", "required", "verify_identity"]),
  ],
  mongodb: [address("mongodb://db.example.com:27017/?authSource=admin"), ...LOGIN],
  sqlite: [address("/srv/app/app.db", t.sqliteHint, t.file)],
  hive: [
    address("thrift://metastore.example.com:9083", t.hiveHint),
    { name: "warehouse", label: t.warehouse, hint: t.hiveWarehouseHint },
    { name: "user", label: t.user, hint: t.hiveUserHint },
  ],
  rest: [
    address("https://catalog.example.com/api/catalog", t.restHint),
    { name: "warehouse", label: t.warehouse, hint: t.restWarehouseHint },
    { name: "scope", label: t.scope, placeholder: "catalog" },
    { name: "credential", label: t.credential, look: "secret", hint: t.credentialHint },
    { name: "token", label: t.token, look: "secret", hint: t.tokenHint },
  ],
};

const S3: Section = {
  title: t.s3,
  folded: true,
  fields: [
    { name: "s3.endpoint", label: t.endpoint, placeholder: "https://s3.example.com" },
    { name: "s3.region", label: t.region },
    { name: "s3.access-key-id", label: t.accessKey, look: "secret" },
    { name: "s3.secret-access-key", label: t.secretKey, look: "secret" },
    {
      name: "s3.path-style-access",
      label: t.pathStyle,
      placeholder: t.byDefault,
      choices: [
        { value: "true", label: words.yes },
        { value: "false", label: words.no },
      ],
    },
  ],
};

function sectionsOf(kind: string): Section[] {
  const hasFiles = kind === "hive" || kind === "rest";
  const example = kind === "rest" ? "prefix = main" : hasFiles ? "timeout = 60s" : "max-connections = 8";
  return [
    {
      title: t.catalog,
      fields: [
        { name: "name", own: true, label: words.name, required: true, hint: t.catalogNameHint },
        { name: "comment", label: words.description, look: "prose" },
      ],
    },
    { title: t.connection, fields: CONNECTIONS[kind] ?? [] },
    ...(hasFiles ? [S3] : []),
    {
      title: t.moreOptions,
      folded: true,
      fields: [
        { name: "more", own: true, label: t.options, look: "lines", hint: t.moreHint, placeholder: example },
      ],
    },
  ];
}

export function CatalogForm() {
  const [wanted, setKind] = useSearchParam("type", "postgres");
  const kind = KINDS.find(({ value }) => value === wanted)?.value ?? "postgres";
  return (
    <DefinitionForm
      object="CATALOG"
      kinds={KINDS}
      kind={kind}
      onKind={setKind}
      sections={() => sectionsOf(kind)}
      statement={createCatalog}
      pageOf={(name) => namespaceTarget([name])}
    />
  );
}
