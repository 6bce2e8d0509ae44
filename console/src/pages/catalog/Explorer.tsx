import { useQueries } from "@tanstack/react-query";
import { useNavigate } from "@tanstack/react-router";
import { useVirtualizer } from "@tanstack/react-virtual";
import { ChevronRight, CircleAlert } from "lucide-react";
import { type KeyboardEvent, useEffect, useId, useMemo, useRef, useState } from "react";
import { createStore, useStore } from "../../api";
import { formatCompact } from "../../i18n";
import { errorMessage, Muted, SearchInput, Skeleton, Spinner } from "../../ui";
import { foreignEntries, useCatalogs, useContents } from "./data";
import {
  type Entry,
  entryKey,
  keysAbove,
  matchNames,
  nameOf,
  pathKey,
  type TreeRow,
  treeRows,
} from "./entries";
import css from "./Explorer.module.css";
import { ICONS, targetOf } from "./looks";
import { t } from "./messages";

const ROW_HEIGHT = 28;
/** A lake of fewer entries starts with its namespaces open. */
const SMALL_LAKE = 40;

const UNTOUCHED = new Map<string, readonly string[]>();
/** The open entries' paths, by their keys. */
const opened = createStore<ReadonlyMap<string, readonly string[]>>(UNTOUCHED);

function setOpen(entry: Entry, open: boolean): void {
  const next = new Map(opened.get());
  if (open) next.set(entryKey(entry), entry.path);
  else next.delete(entryKey(entry));
  opened.set(next);
}

/** The tree's rows, or with a filter the matching entries of the lake. Other catalogs are asked as they are opened. */
function useTree(filter: string) {
  const [contents, catalogs, open] = [useContents(), useCatalogs().data, useStore(opened)];
  const asked = [...open.values()].flatMap((path) => {
    const catalog = catalogs?.find(({ name }) => pathKey([name]) === pathKey(path.slice(0, 1)));
    return catalog ? [{ catalog, path }] : [];
  });
  const answers = useQueries({ queries: asked.map(({ catalog, path }) => foreignEntries(catalog, path)) });
  const foreign = new Map(asked.map(({ path }, place) => [pathKey(path), answers[place]]));
  const answered = answers.map(({ dataUpdatedAt }) => dataUpdatedAt).join();
  const rows = useMemo(() => {
    const { all = [], inside } = contents.data ?? {};
    const others = (catalogs ?? []).map(({ name }): Entry => ({ type: "catalog", path: [name] }));
    if (filter.trim()) {
      const found = matchNames([...all, ...others], filter);
      return treeRows(
        found,
        () => [],
        () => false,
      ).map((row) => ({ ...row, open: undefined }));
    }
    return treeRows(
      [...(inside?.get("") ?? []), ...others],
      ({ path }) => foreign.get(pathKey(path))?.data ?? inside?.get(pathKey(path)) ?? [],
      (key) => open.has(key),
    );
    // eslint-disable-next-line react-hooks/exhaustive-deps -- `answered` stands for `foreign`, which is new each time
  }, [contents.data, catalogs, open, filter, answered]);
  return { rows, contents, foreign };
}

/** The lake and the other catalogs as a tree, of which only the rows in view are drawn. */
export function Explorer({ current }: { current: Entry | null }) {
  const [filter, setFilter] = useState("");
  const { rows, contents, foreign } = useTree(filter);
  const [id, navigate, scroller] = [useId(), useNavigate(), useRef<HTMLDivElement>(null)];
  const view = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 10,
  });

  const lake = contents.data;
  useEffect(() => {
    if (!lake || lake.all.length >= SMALL_LAKE || opened.get() !== UNTOUCHED) return;
    for (const entry of lake.inside.get("") ?? [])
      if (lake.inside.has(pathKey(entry.path))) setOpen(entry, true);
  }, [lake]);

  const currentKey = current && entryKey(current);
  const [cursorKey, setCursorKey] = useState(currentKey);
  const cursor = Math.max(
    0,
    rows.findIndex(({ key }) => key === cursorKey),
  );
  const shown = useRef<string | null>(null);
  useEffect(() => {
    if (!current || shown.current === currentKey) return;
    const above = keysAbove(current.path);
    const closed = above.findIndex((key) => !opened.get().has(key));
    if (closed >= 0) return setOpen({ type: "namespace", path: current.path.slice(0, closed + 1) }, true);
    const place = rows.findIndex(({ key }) => key === currentKey);
    if (place < 0) return;
    shown.current = currentKey;
    if (current.type === "namespace") setOpen(current, true);
    setCursorKey(currentKey);
    view.scrollToIndex(place);
  }, [current, currentKey, rows, view]);

  const moveTo = (place: number) => {
    const row = rows[Math.max(0, Math.min(place, rows.length - 1))];
    if (!row) return;
    setCursorKey(row.key);
    view.scrollToIndex(rows.indexOf(row));
  };
  const visit = (row: TreeRow) => {
    setCursorKey(row.key);
    if (row.open !== undefined) setOpen(row.entry, !row.open || row.key !== currentKey);
    void navigate(targetOf(row.entry));
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const row = rows[cursor];
    if (!row) return;
    const parent = () => rows.findLastIndex((other, place) => place < cursor && other.depth < row.depth);
    const keys: Record<string, () => void> = {
      ArrowDown: () => moveTo(cursor + 1),
      ArrowUp: () => moveTo(cursor - 1),
      PageDown: () => moveTo(cursor + 20),
      PageUp: () => moveTo(cursor - 20),
      Home: () => moveTo(0),
      End: () => moveTo(rows.length),
      ArrowRight: () => (row.open === false ? setOpen(row.entry, true) : row.open && moveTo(cursor + 1)),
      ArrowLeft: () => (row.open ? setOpen(row.entry, false) : row.depth > 0 && moveTo(parent())),
      Enter: () => visit(row),
    };
    if (!(event.key in keys)) return;
    event.preventDefault();
    keys[event.key]?.();
  };

  const items = view.getVirtualItems();
  return (
    <nav aria-label={t.explorer} className={css.explorer}>
      <div className={css.filter}>
        <SearchInput
          label={t.filterByName}
          value={filter}
          onValue={setFilter}
          onKeyDown={({ key }) => {
            if (key === "ArrowDown") scroller.current?.focus();
            if (key === "Enter" && rows[0]) visit(rows[0]);
          }}
        />
      </div>
      {rows.length === 0 && (
        <div className={css.note}>
          {contents.isPending ? (
            <Skeleton lines={6} />
          ) : (
            <Muted>{contents.error ? errorMessage(contents.error) : t.noSuchName}</Muted>
          )}
        </div>
      )}
      <div
        ref={scroller}
        role="tree"
        aria-label={t.explorer}
        aria-activedescendant={items.some(({ index }) => index === cursor) ? `${id}-${cursor}` : undefined}
        tabIndex={0}
        hidden={rows.length === 0}
        className={css.tree}
        onKeyDown={onKeyDown}
      >
        <div role="none" style={{ height: view.getTotalSize() }}>
          {items.map(({ index, start }) => {
            const row = rows[index] as TreeRow;
            const { entry, open } = row;
            const [Icon, answer] = [ICONS[entry.type], open ? foreign.get(pathKey(entry.path)) : undefined];
            const count = open === undefined ? 0 : contents.data?.inside.get(pathKey(entry.path))?.length;
            return (
              <div
                key={row.key}
                id={`${id}-${index}`}
                role="treeitem"
                aria-label={nameOf(entry)}
                aria-description={t.types[entry.type]}
                aria-level={row.depth + 1}
                aria-posinset={row.place}
                aria-setsize={row.siblings}
                aria-expanded={open}
                aria-selected={row.key === currentKey}
                data-cursor={index === cursor || undefined}
                className={css.row}
                style={{ top: start, paddingLeft: filter ? 8 : 2 + row.depth * 12 }}
                onClick={() => visit(row)}
              >
                {!filter && (
                  <span
                    className={css.twist}
                    onClick={(event) => {
                      if (open === undefined) return;
                      event.stopPropagation();
                      setOpen(entry, !open);
                    }}
                  >
                    {open !== undefined && <ChevronRight size={14} />}
                  </span>
                )}
                <Icon size={14} />
                <span className={css.name} data-tip-cut>
                  {nameOf(entry)}
                </span>
                <span className={css.aside} data-tip={answer?.error ? errorMessage(answer.error) : undefined}>
                  {answer?.isPending ? (
                    <Spinner size={12} />
                  ) : answer?.error ? (
                    <CircleAlert size={13} color="var(--danger)" />
                  ) : filter ? (
                    entry.path.slice(0, -1).join(".")
                  ) : count ? (
                    formatCompact(count)
                  ) : null}
                </span>
              </div>
            );
          })}
        </div>
      </div>
    </nav>
  );
}
