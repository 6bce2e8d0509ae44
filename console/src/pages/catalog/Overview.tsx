import { useNavigate } from "@tanstack/react-router";
import { Plus, SearchX, Upload } from "lucide-react";
import { useMemo, useState } from "react";
import { splitName, useRows } from "../../api";
import {
  Empty,
  ErrorNote,
  LinkButton,
  Menu,
  Muted,
  Page,
  QueryState,
  SearchInput,
  Select,
  Spinner,
  tableTarget,
  useDebounced,
  useSearchParam,
} from "../../ui";
import css from "./catalog.module.css";
import { CreateDialog } from "./CreateDialog";
import { useCatalogs, useContents, useFigures } from "./data";
import { type Entry, type EntryType, matchNames } from "./entries";
import { EntryList } from "./EntryList";
import { ICONS } from "./looks";
import { t } from "./messages";

const SEARCH = "SELECT name, type, columns FROM search($1, limit => 200)";

/** Names match at once. What the server finds in descriptions, tags and columns follows them, so nothing moves. */
function useFound(all: readonly Entry[], text: string) {
  const settled = useDebounced(text, 150);
  const hasWords = /[\p{L}\p{N}]/u.test(settled);
  const search = useRows<{ name: string; type: string; columns: string[] }>(hasWords ? SEARCH : null, [
    settled,
  ]);
  const hits = settled === text ? search.data : undefined;
  const found = useMemo(() => {
    if (!text) return { entries: all, matched: undefined };
    const named = matchNames(all, text);
    const isNamed = new Set(named);
    const rest = all.filter((entry) => !isNamed.has(entry) && entry.type !== "volume");
    const keyOf = (name: string, type: string) => `${type === "namespace"} ${name}`;
    const others = new Map(rest.map((entry) => [keyOf(entry.path.join("."), entry.type), entry]));
    const more = (hits ?? []).filter(({ name, type }) => others.has(keyOf(name, type)));
    return {
      entries: [...named, ...more.flatMap(({ name, type }) => others.get(keyOf(name, type)) ?? [])],
      matched: new Map(more.map(({ name, columns }) => [name, columns])),
    };
  }, [all, text, hits]);
  return { ...found, isSearching: settled !== text || (hasWords && search.isPending), error: search.error };
}

const distinct = <T extends string>(values: T[]) => [...new Set(values)].sort();

export function Overview() {
  const [contents, catalogs, navigate] = [useContents(), useCatalogs().data, useNavigate()];
  const figures = useFigures(null, contents.isSuccess).data;
  const [text, setText] = useSearchParam("q");
  const [type, setType] = useSearchParam("type");
  const [layer, setLayer] = useSearchParam("layer");
  const [tag, setTag] = useSearchParam("tag");
  const [creating, setCreating] = useState<"namespace" | "volume" | null>(null);

  const { all, types, layers, tags } = useMemo(() => {
    const others = (catalogs ?? []).map(({ name }): Entry => ({ type: "catalog", path: [name] }));
    const all = [...(contents.data?.all ?? []), ...others];
    return {
      all,
      types: (Object.keys(ICONS) as EntryType[]).filter((type) => all.some((entry) => entry.type === type)),
      layers: distinct(all.flatMap(({ layer }) => layer ?? [])),
      tags: distinct(all.flatMap(({ tags }) => Object.keys(tags ?? {}))),
    };
  }, [contents.data, catalogs]);
  const sought = text.trim();
  const found = useFound(all, sought);
  const entries = useMemo(
    () =>
      found.entries.filter(
        (entry) =>
          // The tree has the namespaces, so the plain list is of what they hold.
          (type ? entry.type === type : sought || entry.type !== "namespace") &&
          (!layer || entry.layer === layer) &&
          (!tag || Object.hasOwn(entry.tags ?? {}, tag)),
      ),
    [found.entries, sought, type, layer, tag],
  );

  const load = (
    <LinkButton to="/load" variant="primary" icon={Upload}>
      {t.loadFile}
    </LinkButton>
  );
  const toolbar = (
    <>
      <SearchInput label={t.searchAll} value={text} onValue={setText} className={css.search} />
      <Select
        aria-label={t.filterType}
        placeholder={t.allTypes}
        value={type}
        onValue={setType}
        options={types.map((value) => ({ value, label: t.types[value] }))}
      />
      {(layers.length > 0 || layer) && (
        <Select
          aria-label={t.layer}
          placeholder={t.allLayers}
          value={layer}
          onValue={setLayer}
          options={layers}
        />
      )}
      {(tags.length > 0 || tag) && (
        <Select aria-label={t.tags} placeholder={t.allTags} value={tag} onValue={setTag} options={tags} />
      )}
      <span role="status" aria-busy={found.isSearching} className={css.line}>
        {found.isSearching && <Spinner size={13} />}
        <Muted>{t.objects(entries.length)}</Muted>
      </span>
    </>
  );
  const parts = splitName(sought);
  const empty =
    sought || type || layer || tag ? (
      <Empty
        icon={SearchX}
        title={found.isSearching ? t.searching : t.nothingFound}
        action={
          parts.length > 1 &&
          parts.every(Boolean) && <LinkButton {...tableTarget(parts)}>{t.openByName(sought)}</LinkButton>
        }
      >
        {t.nothingFoundWhy}
      </Empty>
    ) : (
      <Empty icon={ICONS.table} title={t.emptyLake}>
        {t.emptyLakeWhy}
      </Empty>
    );
  return (
    <Page
      title={t.catalog}
      actions={
        <>
          <Menu
            label={t.new}
            icon={Plus}
            items={[
              { label: t.types.namespace, icon: ICONS.namespace, onSelect: () => setCreating("namespace") },
              { label: t.types.volume, icon: ICONS.volume, onSelect: () => setCreating("volume") },
              {
                label: t.types.catalog,
                icon: ICONS.catalog,
                onSelect: () => void navigate({ to: "/load/catalog" }),
              },
            ]}
          >
            {t.new}
          </Menu>
          {load}
        </>
      }
    >
      <ErrorNote error={found.error} />
      <QueryState query={contents}>
        {() => (
          <EntryList
            qualified
            entries={entries}
            figures={figures}
            matched={found.matched}
            toolbar={toolbar}
            empty={empty}
          />
        )}
      </QueryState>
      {creating && <CreateDialog type={creating} onClose={() => setCreating(null)} />}
    </Page>
  );
}
