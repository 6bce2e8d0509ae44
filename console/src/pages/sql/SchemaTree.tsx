import { useQueries } from "@tanstack/react-query";
import { useNavigate } from "@tanstack/react-router";
import { useVirtualizer } from "@tanstack/react-virtual";
import {
  ArrowUpRight,
  ChevronRight,
  Eye,
  Database,
  Play,
  SearchX,
  Table2,
  TextCursorInput,
} from "lucide-react";
import { type KeyboardEvent, useDeferredValue, useId, useMemo, useRef, useState } from "react";
import { joinName, quoteName, splitName } from "../../api";
import { columnsQuery, type Named, useNames } from "../../editor/vocabulary";
import { formatNumber, words } from "../../i18n";
import { cx, Empty, errorMessage, QueryState, SearchInput, tableTarget } from "../../ui";
import { t } from "./messages";
import css from "./Side.module.css";

export interface SchemaTreeProps {
  /** The current one, which starts open. */
  namespace: string;
  onInsert: (text: string) => void;
  onPreview: (title: string, sql: string) => void;
}

interface Line {
  key: string;
  level: 1 | 2 | 3;
  label: string;
  aside?: string;
  /** Its name in SQL. A line that only says something has none. */
  sql?: string;
  isOpen?: boolean;
  table?: Named;
}

const LINE_HEIGHT = 26;
/** In a lake with no more tables than this, every namespace starts open. */
const FEW_TABLES = 40;

/** By namespace, the tables whose full name holds the text. */
function grouped(names: Named[], wanted: string): Map<string, Named[]> {
  const groups = new Map<string, Named[]>();
  for (const name of names) {
    if (name.isNamespace || (wanted && !name.path.join(".").toLowerCase().includes(wanted))) continue;
    const key = joinName(name.path.slice(0, -1));
    if (!groups.get(key)?.push(name)) groups.set(key, [name]);
  }
  return groups;
}

function Tree({
  names,
  wanted,
  namespace,
  onInsert,
  onPreview,
}: SchemaTreeProps & { names: Named[]; wanted: string }) {
  const id = useId();
  const navigate = useNavigate();
  const scroller = useRef<HTMLDivElement>(null);
  const [toggled, setToggled] = useState<Record<string, boolean>>({});
  const [openTables, setOpenTables] = useState<Named[]>([]);
  const [activeKey, setActiveKey] = useState<string>();
  const groups = useMemo(() => grouped(names, wanted), [names, wanted]);
  const described = useQueries({ queries: openTables.map(({ path }) => columnsQuery(path)) });

  const outer = useMemo(
    () =>
      [...groups].flatMap(([sql, tables]): Line[] => {
        const key = `${wanted}:${sql}`;
        const isOpen =
          toggled[key] ??
          (wanted !== "" || sql === joinName(splitName(namespace)) || names.length <= FEW_TABLES);
        const inside = (isOpen ? tables : []).map((table): Line => {
          const full = `${sql}.${quoteName(table.path.at(-1) ?? "")}`;
          return { key: full, level: 2, label: table.path.at(-1) ?? "", sql: full, isOpen: false, table };
        });
        return [
          {
            key,
            level: 1,
            label: tables[0]?.path.slice(0, -1).join(".") ?? "",
            aside: formatNumber(tables.length),
            sql,
            isOpen,
          },
          ...inside,
        ];
      }),
    [groups, toggled, wanted, namespace, names.length],
  );
  const columnsByTable = new Map(openTables.map(({ path }, place) => [joinName(path), described[place]]));
  const lines = outer.flatMap((line): Line | Line[] => {
    const query = line.table && columnsByTable.get(line.key);
    if (!query) return line;
    const columns = query.data?.map(({ name, type }): Line => ({
      key: `${line.key}/${name}`,
      level: 3,
      label: name,
      aside: type,
      sql: quoteName(name),
    }));
    const note: Line = {
      key: `${line.key}/`,
      level: 3,
      label: query.error ? errorMessage(query.error) : words.loading,
    };
    return [{ ...line, isOpen: true }, ...(columns ?? [note])];
  });
  const active = Math.max(
    0,
    lines.findIndex(({ key }) => key === activeKey),
  );
  const virtual = useVirtualizer({
    count: lines.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => LINE_HEIGHT,
    overscan: 8,
  });
  const items = virtual.getVirtualItems();

  function toggle({ key, isOpen, table }: Line) {
    if (table)
      setOpenTables(
        isOpen ? openTables.filter(({ path }) => joinName(path) !== key) : [...openTables, table],
      );
    else setToggled({ ...toggled, [key]: !isOpen });
  }
  const preview = ({ label, sql }: Line) => onPreview(label, `SELECT * FROM ${sql} LIMIT 100`);

  function onKeyDown(event: KeyboardEvent) {
    const line = lines[active];
    if (!line) return;
    const parent = lines.findLastIndex(({ level }, place) => place < active && level < line.level);
    const places: Record<string, number> = {
      ArrowDown: active + 1,
      ArrowUp: active - 1,
      Home: 0,
      End: lines.length - 1,
      ArrowRight: active + 1,
      ArrowLeft: parent,
    };
    const next = places[event.key];
    if (line.isOpen !== undefined && event.key === (line.isOpen ? "ArrowLeft" : "ArrowRight")) toggle(line);
    else if (event.key === "Enter" && event.shiftKey && line.table) preview(line);
    else if (event.key === "Enter" && line.sql) onInsert(line.sql);
    else if (next === undefined) return;
    else if (lines[next]) {
      setActiveKey(lines[next].key);
      virtual.scrollToIndex(next);
    }
    event.preventDefault();
  }

  if (groups.size === 0) {
    return wanted ? (
      <Empty compact icon={SearchX} title={t.noMatch} />
    ) : (
      <Empty compact icon={Table2} title={t.noTables}>
        {t.noTablesNote}
      </Empty>
    );
  }
  return (
    <div
      ref={scroller}
      role="tree"
      tabIndex={0}
      aria-label={t.tables}
      aria-description={t.treeKeys}
      aria-activedescendant={items.some(({ index }) => index === active) ? `${id}-${active}` : undefined}
      className={css.tree}
      onKeyDown={onKeyDown}
    >
      <div style={{ height: virtual.getTotalSize() }}>
        {items.map(({ index, start }) => {
          const line = lines[index] as Line;
          const { key, level, label, aside, sql, isOpen, table } = line;
          const Icon = level === 1 ? Database : table?.type.endsWith("view") ? Eye : Table2;
          const actions = [
            { icon: TextCursorInput, tip: t.insertName, act: () => onInsert(sql ?? "") },
            { icon: Play, tip: t.preview, act: () => preview(line) },
            {
              icon: ArrowUpRight,
              tip: t.openInCatalog,
              act: () => void navigate(tableTarget(table?.path ?? [])),
            },
          ];
          return (
            <div
              key={key}
              id={`${id}-${index}`}
              role="treeitem"
              aria-level={level}
              aria-expanded={isOpen}
              aria-selected={index === active}
              className={cx(css.line, !sql && css.note)}
              style={{ top: start, height: LINE_HEIGHT, paddingLeft: [4, 18, 56][level - 1] }}
              onClick={() => (setActiveKey(key), isOpen === undefined ? sql && onInsert(sql) : toggle(line))}
            >
              {isOpen !== undefined && <ChevronRight size={13} className={css.chevron} />}
              {isOpen !== undefined && <Icon size={14} />}
              <span title={label}>{label}</span>
              {aside && <small title={aside}>{aside}</small>}
              {table && (
                // For the pointer. The keyboard has its own keys for the tree.
                <div aria-hidden className={css.tools}>
                  {actions.map(({ icon: Action, tip, act }) => (
                    <span key={tip} data-tip={tip} onClick={(event) => (event.stopPropagation(), act())}>
                      <Action size={13} />
                    </span>
                  ))}
                </div>
              )}
            </div>
          );
        })}
      </div>
    </div>
  );
}

/** The lake's tables and their columns. Only the lines in view are drawn, and columns are read when a table is opened. */
export function SchemaTree(props: SchemaTreeProps) {
  const query = useNames();
  const [typed, setTyped] = useState("");
  const wanted = useDeferredValue(typed.trim().toLowerCase());
  return (
    <>
      <div className={css.find}>
        <SearchInput label={t.findTable} value={typed} onValue={setTyped} />
      </div>
      <QueryState compact query={query}>
        {(names) => <Tree names={names} wanted={wanted} {...props} />}
      </QueryState>
    </>
  );
}
