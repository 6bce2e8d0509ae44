import { useNavigate } from "@tanstack/react-router";
import { Copy, KeyRound, Lock, Network, RefreshCw, SquareTerminal, Trash2, Upload } from "lucide-react";
import { type ComponentType, useMemo, useState } from "react";
import { isKind, joinName, namespaceParam, onClause, useRow, useRows } from "../../../api";
import { words } from "../../../i18n";
import {
  Badge,
  Button,
  copyText,
  editorTarget,
  Empty,
  LinkButton,
  Menu,
  namespaceTarget,
  Page,
  QueryState,
  Skeleton,
  tableTarget,
  Tabs,
  toast,
  useParam,
  serversWord,
  useStatement,
} from "../../../ui";
import { ObjectAccess } from "../../access/ObjectAccess";
import { RequestAccessDialog } from "../../access/RequestAccess";
import { TableQuality } from "../../quality/TableQuality";
import { useAccess, useCatalogOf } from "../data";
import { type Entry, nameOf } from "../entries";
import { LabelsLine } from "../LabelsDialog";
import { crumbsOf, ICONS, LayerBadge } from "../looks";
import { t as common } from "../messages";
import { type Described, readDescription } from "./columns";
import { DetailsTab } from "./DetailsTab";
import { FilesTab } from "./FilesTab";
import { HealthTab } from "./HealthTab";
import { HistoryTab } from "./HistoryTab";
import { t } from "./messages";
import { ProfileTab } from "./ProfileTab";
import { SampleTab } from "./SampleTab";
import { SchemaTab } from "./SchemaTab";
import { type Inventory, readable, securableOf, type Table } from "./table";

const INVENTORY = `SELECT description, stored_rows, data_files, size_bytes, changed_at, reads, writes, users, last_read_at
  FROM system.inventory WHERE namespace = $1 AND name = $2`;

interface Tab {
  Body: ComponentType<{ table: Table }>;
  has?: (table: Table) => boolean;
  /** What the user must not be denied. */
  needs?: "SELECT" | "files";
}

const isIceberg = ({ facts, type }: Table) => type !== "external table" && facts.has("format-version");

const TABS: Record<keyof typeof t.tabs, Tab> = {
  schema: { Body: SchemaTab },
  sample: { Body: SampleTab, needs: "SELECT" },
  profile: { Body: ProfileTab, needs: "SELECT" },
  history: { Body: HistoryTab, has: isIceberg, needs: "SELECT" },
  files: { Body: FilesTab, has: isIceberg, needs: "files" },
  health: { Body: HealthTab, has: (table) => isIceberg(table) && !table.catalog, needs: "files" },
  quality: {
    Body: ({ table: { names, path } }) => <TableQuality namespace={names[0]} table={names[1]} path={path} />,
    has: ({ type, catalog }) => type !== "view" && !catalog,
  },
  access: { Body: ({ table }) => <ObjectAccess object={securableOf(table, table.catalog)} /> },
  details: { Body: DetailsTab },
};

export function TablePage({ entry }: { entry: Entry }) {
  const { path, type } = entry;
  const [sql, names] = [joinName(path), [path.slice(0, -1).join("."), nameOf(entry)] as Table["names"]];
  const catalog = useCatalogOf(path);
  const described = useRows<Described>(`DESCRIBE EXTENDED ${sql}`);
  const description = useMemo(() => described.data && readDescription(described.data), [described.data]);
  const securable = securableOf(entry, catalog);
  const access = useAccess(catalog === undefined ? null : onClause(securable));
  const inventory = useRow<Inventory>(catalog === null ? INVENTORY : null, names);
  const table: Table | undefined =
    description && catalog !== undefined && !described.error
      ? { ...entry, ...description, sql, names, catalog, access, inventory: inventory.data }
      : undefined;

  const [asking, setAsking] = useState(false);
  const ask = (
    <Button variant="primary" icon={KeyRound} onClick={() => setAsking(true)}>
      {common.requestAccess}
    </Button>
  );
  const locked = (
    <Empty icon={Lock} title={t.locked} action={ask}>
      {t.lockedWhy}
    </Empty>
  );

  const tabs = (Object.keys(TABS) as (keyof typeof TABS)[]).filter(
    (tab) => table && (TABS[tab].has?.(table) ?? true),
  );
  const wanted = useParam("tab");
  const tab = tabs.find((tab) => tab === wanted) ?? "schema";
  const { Body, needs } = TABS[tab];
  const body = () => {
    if (!table || (needs && access.isPending)) return <Skeleton />;
    if (needs && access.isDenied("SELECT")) return locked;
    if (needs && access.isDenied(needs)) {
      return (
        <Empty icon={Lock} title={t.restricted}>
          {t.restrictedWhy}
        </Empty>
      );
    }
    return <Body table={table} />;
  };

  return (
    <Page
      title={nameOf(entry)}
      icon={ICONS[type]}
      crumbs={crumbsOf(path)}
      badges={
        <>
          {type !== "table" && <Badge tone="accent">{common.types[type]}</Badge>}
          {catalog && <Badge>{catalog.type}</Badge>}
          <LayerBadge layer={entry.layer} />
        </>
      }
      description={
        table && (
          <LabelsLine
            of={{ keyword: type === "view" ? "VIEW" : "TABLE", path }}
            labels={{
              description: table.facts.get("comment") ?? inventory.data?.description ?? "",
              tags: Object.entries(entry.tags ?? {}),
              layer: entry.layer ?? "",
            }}
            onlyDescription={Boolean(catalog)}
            editable={access.may("ALTER")}
          />
        )
      }
      actions={
        table && (
          <>
            {access.isDenied("SELECT") && !needs && ask}
            <Actions table={table} />
          </>
        )
      }
      tabs={
        table && (
          <Tabs
            tabs={tabs.map((own) => ({ label: t.tabs[own], active: own === tab, ...tableTarget(path, own) }))}
          />
        )
      }
    >
      {isKind(described.error, "denied") ? locked : <QueryState query={described}>{body}</QueryState>}
      {asking && <RequestAccessDialog object={securable} onClose={() => setAsking(false)} />}
    </Page>
  );
}

function Actions({ table }: { table: Table }) {
  const { path, sql, type, access, catalog } = table;
  const [statement, navigate, dotted] = [useStatement(), useNavigate(), path.join(".")];
  const refresh = `REFRESH MATERIALIZED VIEW ${sql}`;
  const keyword = type === "view" || type === "materialized view" ? type.toUpperCase() : "TABLE";
  const drop = () =>
    statement.run({
      sql: `DROP ${keyword} ${sql}`,
      ask: {
        title: common.dropQuestion(dotted),
        message: type === "view" ? t.dropViewWhat : t.dropTableWhat,
        action: common.drop,
        typed: nameOf(table),
      },
      done: common.dropped(dotted),
      onDone: () => void navigate(namespaceTarget(path.slice(0, -1))),
    });
  const load = {
    to: "/load",
    search: { namespace: namespaceParam(path.slice(0, -1)), table: nameOf(table) },
  };
  return (
    <>
      {type === "materialized view" && access.may("ALTER") && (
        <Button
          icon={RefreshCw}
          busy={statement.running === refresh}
          onClick={() => statement.run({ sql: refresh, done: serversWord })}
        >
          {words.refresh}
        </Button>
      )}
      <LinkButton to="/lineage" search={{ table: dotted }} icon={Network}>
        {t.lineage}
      </LinkButton>
      {!access.isDenied("SELECT") && (
        <LinkButton
          variant="primary"
          icon={SquareTerminal}
          {...editorTarget(`SELECT ${readable(table)}\nFROM ${sql}\nLIMIT 100`)}
        >
          {t.query}
        </LinkButton>
      )}
      <Menu
        label={words.more}
        items={[
          {
            label: t.copyName,
            icon: Copy,
            onSelect: () => void copyText(sql).then((copied) => copied && toast.success(words.copied)),
          },
          type === "table" &&
            !catalog &&
            access.may("INSERT") && { label: t.loadInto, icon: Upload, onSelect: () => void navigate(load) },
          !catalog &&
            access.may("DROP") && {
              label: common.drop,
              icon: Trash2,
              danger: true,
              divided: true,
              onSelect: drop,
            },
        ]}
      />
    </>
  );
}
