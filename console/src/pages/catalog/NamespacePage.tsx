import { useQuery } from "@tanstack/react-query";
import { useNavigate } from "@tanstack/react-router";
import { Trash2, Upload, Waves } from "lucide-react";
import { useMemo, useState } from "react";
import { joinName, namespaceParam, useRow, useRows } from "../../api";
import { formatBytes, formatNumber, words } from "../../i18n";
import {
  Badge,
  Card,
  Empty,
  Facts,
  Grid,
  LinkButton,
  Menu,
  Muted,
  namespaceTarget,
  Page,
  QueryState,
  SearchInput,
  Skeleton,
  Spacer,
  SqlBlock,
  useSearchParam,
  useStatement,
} from "../../ui";
import { CreateDialog } from "./CreateDialog";
import {
  type Catalog,
  foreignEntries,
  isDatabase,
  useAccess,
  useCatalogOf,
  useContents,
  useFigures,
} from "./data";
import { type Entry, matchNames, nameOf, pathKey } from "./entries";
import { EntryList, type EntryListProps } from "./EntryList";
import { LabelsLine } from "./LabelsDialog";
import { crumbsOf, ICONS, LayerBadge } from "./looks";
import { t } from "./messages";

export function NamespacePage({ entry }: { entry: Entry }) {
  const catalog = useCatalogOf(entry.path);
  if (catalog) return <ForeignNamespace path={entry.path} catalog={catalog} />;
  if (catalog === null) return <LakeNamespace entry={entry} />;
  return (
    <Page title={nameOf(entry)} crumbs={crumbsOf(entry.path)}>
      <Skeleton />
    </Page>
  );
}

function Inside({ entries, figures, empty }: Pick<EntryListProps, "entries" | "figures" | "empty">) {
  const [text, setText] = useSearchParam("q");
  const shown = useMemo(() => (text.trim() ? matchNames(entries, text) : entries), [entries, text]);
  const sizes = [...(figures?.values() ?? [])].flatMap(({ size_bytes }) => size_bytes ?? []);
  const size = sizes.length > 0 && formatBytes(sizes.reduce((sum, size) => sum + size, 0));
  const toolbar = entries.length > 0 && (
    <>
      <SearchInput label={t.filterList} value={text} onValue={setText} />
      <Spacer />
      <Muted>
        {text ? `${formatNumber(shown.length)} / ` : ""}
        {t.objects(entries.length)}
        {size && ` · ${size}`}
      </Muted>
    </>
  );
  return (
    <EntryList
      entries={shown}
      figures={figures}
      toolbar={toolbar}
      empty={entries.length ? <Empty compact title={t.noSuchName} /> : empty}
    />
  );
}

const NOTHING: Entry[] = [];

function LakeNamespace({ entry }: { entry: Entry }) {
  const { path } = entry;
  const name = joinName(path);
  const described = useRows<{ info_name: string; info_value: string }>(`DESCRIBE DATABASE ${name}`);
  const [contents, figures, access] = [
    useContents(),
    useFigures(path.join(".")),
    useAccess(`DATABASE ${name}`),
  ];
  const [creating, setCreating] = useState<"namespace" | "volume" | null>(null);
  const [statement, navigate] = [useStatement(), useNavigate()];
  const inside = contents.data?.inside.get(pathKey(path)) ?? NOTHING;
  const labels = {
    description: described.data?.find((row) => row.info_name === "comment")?.info_value ?? "",
    tags: Object.entries(entry.tags ?? {}),
    layer: entry.layer ?? "",
  };
  const drop = () =>
    statement.run({
      sql: `DROP DATABASE ${name}`,
      ask: { title: t.dropQuestion(path.join(".")), message: t.dropNamespaceWhat, action: t.drop },
      done: t.dropped(path.join(".")),
      onDone: () => void navigate(path.length > 1 ? namespaceTarget(path.slice(0, -1)) : { to: "/catalog" }),
    });
  return (
    <Page
      title={nameOf(entry)}
      icon={ICONS.namespace}
      crumbs={crumbsOf(path)}
      badges={<LayerBadge layer={entry.layer} />}
      description={
        described.data && (
          <LabelsLine of={{ keyword: "DATABASE", path }} labels={labels} editable={access.may("ALTER")} />
        )
      }
      actions={
        <>
          {access.may("CREATE") && (
            <LinkButton
              to="/load"
              search={{ namespace: namespaceParam(path) }}
              variant="primary"
              icon={Upload}
            >
              {t.loadFile}
            </LinkButton>
          )}
          {(access.may("CREATE") || access.may("DROP")) && (
            <Menu
              label={words.more}
              items={[
                access.may("CREATE") && {
                  label: t.newNamespace,
                  icon: ICONS.namespace,
                  onSelect: () => setCreating("namespace"),
                },
                access.may("CREATE") && {
                  label: t.newVolume,
                  icon: ICONS.volume,
                  onSelect: () => setCreating("volume"),
                },
                access.may("DROP") && {
                  label: inside.length ? t.dropOnlyEmpty : t.dropNamespace,
                  icon: Trash2,
                  danger: true,
                  divided: true,
                  disabled: inside.length > 0,
                  onSelect: drop,
                },
              ]}
            />
          )}
        </>
      }
    >
      <QueryState query={described}>
        {() => (
          <QueryState query={contents}>
            {() => (
              <Inside
                entries={inside}
                figures={figures.data}
                empty={
                  <Empty icon={ICONS.table} title={t.emptyNamespace}>
                    {t.emptyLakeWhy}
                  </Empty>
                }
              />
            )}
          </QueryState>
        )}
      </QueryState>
      {creating && <CreateDialog type={creating} within={path} onClose={() => setCreating(null)} />}
    </Page>
  );
}

function ForeignNamespace({ path, catalog }: { path: string[]; catalog: Catalog }) {
  const [isTop, name] = [path.length === 1, joinName([catalog.name])];
  const entries = useQuery(foreignEntries(catalog, path));
  const definition = useRow<{ create_statement: string }>(isTop ? `SHOW CREATE CATALOG ${name}` : null).data;
  const [statement, navigate] = [useStatement(), useNavigate()];
  const detach = () =>
    statement.run({
      sql: `DROP CATALOG ${name}`,
      ask: { title: t.detachQuestion(catalog.name), message: t.detachWhat, action: t.detach },
      done: t.detached(catalog.name),
      onDone: () => void navigate({ to: "/catalog" }),
    });
  return (
    <Page
      title={path.at(-1) ?? ""}
      icon={isTop ? ICONS.catalog : ICONS.namespace}
      crumbs={crumbsOf(path)}
      badges={<Badge>{catalog.type}</Badge>}
      description={isTop && catalog.comment}
      actions={
        <>
          {isDatabase(catalog) && (
            <LinkButton to="/load/pipe" search={{ source: "catalog", catalog: catalog.name }} icon={Waves}>
              {t.mirror}
            </LinkButton>
          )}
          {isTop && (
            <Menu
              label={words.more}
              items={[{ label: t.detach, icon: Trash2, danger: true, onSelect: detach }]}
            />
          )}
        </>
      }
    >
      <QueryState query={entries}>
        {(entries) => <Inside entries={entries} figures={null} empty={<Empty title={t.emptyNamespace} />} />}
      </QueryState>
      {isTop && (
        <Grid min={320} columns={2}>
          <Card title={t.connection}>
            <Facts
              items={[
                [t.address, catalog.uri && <code>{catalog.uri}</code>],
                [t.warehouse, catalog.warehouse],
                [words.owner, catalog.owner],
              ]}
            />
          </Card>
          {definition && (
            <Card title={t.definition}>
              <SqlBlock sql={definition.create_statement} />
            </Card>
          )}
        </Grid>
      )}
    </Page>
  );
}
