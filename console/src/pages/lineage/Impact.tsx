import type { UseQueryResult } from "@tanstack/react-query";
import { CircleCheck, Crosshair, ExternalLink, Sprout, X } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useLogin } from "../../api";
import {
  Button,
  Callout,
  Empty,
  IconButton,
  LinkButton,
  QueryState,
  SearchInput,
  Segmented,
  tableTarget,
  Time,
  useSearchParam,
} from "../../ui";
import css from "./lineage.module.css";
import { DatasetLink, lineageTarget, lookOf, Writer, writersOf } from "./look";
import { t } from "./messages";
import { reach } from "./network";
import type { Lake, Trace } from "./queries";

const PAGE = 100;

interface Item {
  depth: number;
  name: string;
  column?: string;
  facts: ReactNode;
}

/** Datasets under their distance from the selection. */
function Items({ lake, label, items }: { lake: Lake; label: string; items: Item[] }) {
  const [search, setSearch] = useState("");
  const [most, setMost] = useState(PAGE);
  const matches = items.filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()));
  return (
    <>
      {items.length > 8 && (
        <SearchInput label={t.filter} value={search} onValue={setSearch} style={{ width: "100%" }} />
      )}
      <ul className={css.items} aria-label={label}>
        {matches.slice(0, most).map(({ depth, name, column, facts }, place) => (
          <li key={place}>
            {depth !== matches[place - 1]?.depth && <h3>{t.distance(depth)}</h3>}
            <DatasetLink lake={lake} name={name} column={column} />
            <div className={css.facts}>{facts}</div>
          </li>
        ))}
      </ul>
      {matches.length > most && (
        <Button small onClick={() => setMost(most + PAGE)}>
          {t.more(matches.length - most)}
        </Button>
      )}
    </>
  );
}

const writersInto = ({ network }: Lake, name: string, from?: ReadonlySet<string>) =>
  writersOf(network.get(name)?.up.filter(({ source }) => !from || from.has(source)) ?? []);

function Dependants({
  lake,
  table,
  column,
  trace: { affected, isPartial },
}: {
  lake: Lake;
  table: string;
  column: string;
  trace: Trace;
}) {
  const { admin } = useLogin();
  const reached = new Set([table, ...affected.map(({ name }) => name)]);
  const writers = writersOf(affected.flatMap(({ name }) => writersInto(lake, name, reached)));
  const items = affected.map(({ depth, name, columns, owner, reads, users }) => ({
    depth,
    name,
    facts: (
      <>
        {columns ? <code>{columns.join(", ")}</code> : column && <span>{t.allColumns}</span>}
        {writersInto(lake, name, reached).map((link, place) => (
          <Writer key={place} link={link} />
        ))}
        {owner && <span>{t.usage(owner, reads ?? 0, users ?? 0)}</span>}
      </>
    ),
  }));
  return (
    <>
      {isPartial && !admin && <Callout tone="warning">{t.partial}</Callout>}
      {affected.length === 0 ? (
        <Empty compact icon={CircleCheck} title={t.noImpact}>
          {t.noImpactHint}
        </Empty>
      ) : (
        <>
          <p>
            {t.summary(
              affected.length,
              writers.length,
              affected.reduce((sum, { reads }) => sum + (reads ?? 0), 0),
            )}
          </p>
          <Items lake={lake} label={t.impact} items={items} />
        </>
      )}
    </>
  );
}

function Sources({
  lake,
  table,
  column,
  trace,
}: {
  lake: Lake;
  table: string;
  column: string;
  trace: Trace;
}) {
  const distances = reach(lake.network, table, "up");
  const items: Item[] = column
    ? trace.before.map(({ depth, source, source_column, kind, masked }) => ({
        depth,
        name: source,
        column: source_column,
        facts: (
          <span>
            {(t.kinds as Record<string, string>)[kind] ?? kind}
            {masked && ` · ${t.masked}`}
          </span>
        ),
      }))
    : [...distances].map(([name, depth]) => {
        const links =
          lake.network.get(name)?.down.filter(({ target }) => target === table || distances.has(target)) ??
          [];
        const last = Math.max(0, ...links.map(({ written_at }) => written_at ?? 0));
        const writers = writersOf(links).map((link, place) => <Writer key={place} link={link} />);
        return {
          depth,
          name,
          facts: (
            <>
              {writers}
              {last > 0 && (
                <span>
                  {t.lastRead} <Time at={last} />
                </span>
              )}
            </>
          ),
        };
      });
  if (items.length === 0)
    return (
      <Empty compact icon={Sprout} title={t.noSources}>
        {t.noSourcesHint}
      </Empty>
    );
  return <Items lake={lake} label={t.sources} items={items} />;
}

interface ImpactProps {
  lake: Lake;
  table: string;
  column: string;
  isRoot: boolean;
  trace: UseQueryResult<Trace>;
  onClearColumn: () => void;
}

export function Impact({ lake, table, column, isRoot, trace, onClearColumn }: ImpactProps) {
  const [list, setList] = useSearchParam("list", "impact");
  const { icon: Icon, tone, title, place, type } = lookOf(lake, table);
  const path = lake.relations.get(table)?.path;
  return (
    <section className={css.panel} aria-label={t.selection}>
      <div className={css.head}>
        <Icon size={16} data-tone={tone} />
        <div>
          <h2>{column || title}</h2>
          <span>{column ? t.columnOf(table) : [type, place].filter(Boolean).join(" · ")}</span>
        </div>
        {!isRoot && (
          <LinkButton
            small
            variant="ghost"
            icon={Crosshair}
            label={t.centre}
            {...lineageTarget(table, column || undefined)}
          />
        )}
        {path && (
          <LinkButton small variant="ghost" icon={ExternalLink} label={t.openTable} {...tableTarget(path)} />
        )}
        {column && <IconButton small icon={X} label={t.wholeTable} onClick={onClearColumn} />}
      </div>
      <div className={css.body}>
        <Segmented
          label={t.selection}
          value={list}
          onValue={setList}
          options={[
            { value: "impact", label: t.impact },
            { value: "sources", label: t.sources },
          ]}
        />
        <QueryState compact query={trace}>
          {(data) =>
            list === "sources" ? (
              <Sources key={table + column} lake={lake} table={table} column={column} trace={data} />
            ) : (
              <Dependants key={table + column} lake={lake} table={table} column={column} trace={data} />
            )
          }
        </QueryState>
      </div>
    </section>
  );
}
