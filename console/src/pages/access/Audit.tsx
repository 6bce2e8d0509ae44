import { useNavigate, useSearch } from "@tanstack/react-router";
import { ChevronRight, ChevronsLeft, RefreshCw, SearchX, SquareTerminal } from "lucide-react";
import { useMemo } from "react";
import { useLogin, useRow, useRows } from "../../api";
import { formatBytes, formatDateTime, formatDuration, formatNumber, words } from "../../i18n";
import {
  Button,
  Callout,
  Checkbox,
  DataTable,
  Drawer,
  editorTarget,
  Empty,
  Facts,
  IconButton,
  Inline,
  Input,
  LinkButton,
  Muted,
  QueryState,
  SearchInput,
  Select,
  Spacer,
  SqlBlock,
  Stack,
  StateBadge,
  stateOptions,
  useDebounced,
  useSearchParam,
} from "../../ui";
import { AUDIT_PAGE, type AuditEvent, type AuditFilters, auditPage, auditText } from "./auditSearch";
import { usePrincipals } from "./data";
import { t } from "./messages";

const UNFILTERED: AuditFilters = {
  range: "24h",
  from: "",
  to: "",
  text: "",
  user: "",
  object: "",
  kind: "",
  door: "",
  outcome: "",
  console: "",
  before: "",
};
const DOORS = ["http", "postgres", "flight", "iceberg", "hive", "cli", "job", "cluster", "maintenance"];

const optionsOf = (labels: Record<string, string>) =>
  Object.entries(labels).map(([value, label]) => ({ value, label }));

function useFilters(): [AuditFilters, (change: Partial<AuditFilters>) => void] {
  const search = useSearch({ strict: false }) as Partial<AuditFilters>;
  const navigate = useNavigate();
  const filters = useMemo(() => ({ ...UNFILTERED, ...search }), [search]);
  const set = (change: Partial<AuditFilters>) => {
    const changed = Object.entries({ before: "", ...change }).map(([name, value]) => [
      name,
      value === UNFILTERED[name as keyof AuditFilters] ? undefined : value,
    ]);
    void navigate({
      to: ".",
      search: (last: object) => ({ ...last, ...Object.fromEntries(changed) }),
      replace: !change.before,
    });
  };
  return [filters, set];
}

function EventDrawer({ event, onClose }: { event: AuditEvent; onClose: () => void }) {
  const listed = (names: string[] | null) => (names?.length ? names.join(", ") : null);
  return (
    <Drawer
      title={event.operation ?? t.kinds[event.kind] ?? event.kind}
      description={formatDateTime(event.started_at)}
      onClose={onClose}
    >
      <Facts
        items={[
          [t.outcome, event.outcome && <StateBadge state={event.outcome} />],
          [t.user, event.user],
          [t.kind, t.kinds[event.kind] ?? event.kind],
          [t.door, event.door],
          [t.address, event.address],
          [t.used, listed(event.objects)],
          [t.changed, listed(event.changed)],
          [t.took, event.elapsed_ms != null && formatDuration(event.elapsed_ms)],
          [t.rows, event.rows != null && formatNumber(event.rows)],
          [t.scanned, Boolean(event.bytes_read) && formatBytes(event.bytes_read)],
          [t.rowsWritten, Boolean(event.rows_written) && formatNumber(event.rows_written)],
          [t.id, <code>{event.id}</code>],
        ]}
      />
      {event.error && <Callout tone="danger">{event.error}</Callout>}
      {event.sql && <SqlBlock sql={event.sql} />}
    </Drawer>
  );
}

export function Audit() {
  const [{ admin }, users] = [useLogin(), usePrincipals("user")];
  const [filters, set] = useFilters();
  const events = useRows<AuditEvent>(...auditPage(useDebounced(filters, 300)), {
    keepPrevious: true,
    staleTime: 0,
  });
  const kept = useRow<{ retention_days: number }>("SELECT retention_days FROM system.audit_settings").data;
  const [id, setId] = useSearchParam("event", "", { push: true });
  // A link's event may no longer be on the page that its filters give.
  const shown = events.data?.find((event) => event.id === id);
  const linked = useRow<AuditEvent>(
    id && events.data && !shown ? "SELECT * FROM system.audit WHERE id = $1" : null,
    [id],
  );
  const chosen = shown ?? linked.data;
  const bind = (name: keyof AuditFilters) => ({
    value: filters[name],
    onValue: (value: string) => set({ [name]: value }),
  });
  const last = events.data && events.data.length > AUDIT_PAGE ? events.data[AUDIT_PAGE - 1] : undefined;
  return (
    <>
      <Stack gap={2}>
        <Inline wrap>
          <SearchInput label={t.searchAudit} {...bind("text")} style={{ flex: "2 1 200px" }} />
          <SearchInput
            label={t.user}
            {...bind("user")}
            suggestions={users.data?.map(({ name }) => name)}
            style={{ flex: "1 1 120px" }}
          />
          <SearchInput label={t.objectName} {...bind("object")} style={{ flex: "1 1 160px" }} />
          <Select
            aria-label={t.outcome}
            {...bind("outcome")}
            placeholder={t.anyOutcome}
            options={stateOptions(["succeeded", "failed", "denied", "cancelled"])}
          />
          <Select
            aria-label={t.kind}
            {...bind("kind")}
            placeholder={t.anyKind}
            options={optionsOf(t.kinds)}
          />
          <Select aria-label={t.door} {...bind("door")} placeholder={t.anyDoor} options={DOORS} />
        </Inline>
        <Inline wrap>
          <Select aria-label={t.period} {...bind("range")} options={optionsOf(t.ranges)} />
          {filters.range === "custom" &&
            (["from", "to"] as const).map((end) => (
              <Input
                key={end}
                type="datetime-local"
                aria-label={t[end]}
                style={{ width: 200 }}
                defaultValue={filters[end]}
                onValue={bind(end).onValue}
              />
            ))}
          <Checkbox
            label={t.showConsole}
            checked={Boolean(filters.console)}
            onValue={(on) => set({ console: on ? "1" : "" })}
          />
          <Spacer />
          <LinkButton variant="ghost" icon={SquareTerminal} {...editorTarget(auditText(filters))}>
            {t.openAsSql}
          </LinkButton>
          <IconButton
            icon={RefreshCw}
            label={words.refresh}
            busy={events.isFetching}
            onClick={() => void events.refetch()}
          />
        </Inline>
      </Stack>
      <QueryState query={events}>
        {(rows) => (
          <DataTable
            fill
            label={t.audit}
            rows={rows.slice(0, AUDIT_PAGE)}
            rowKey={(row) => row.id}
            onRowClick={(row) => setId(row.id)}
            selected={(row) => row.id === id}
            columns={[
              { header: t.time, cell: (row) => formatDateTime(row.started_at) },
              { header: t.user, cell: (row) => row.user },
              { header: t.outcome, cell: (row) => row.outcome && <StateBadge state={row.outcome} /> },
              {
                header: t.event,
                grow: true,
                cell: (row) =>
                  row.sql ? (
                    <code>{row.sql}</code>
                  ) : (
                    [t.kinds[row.kind] ?? row.kind, row.kind !== "sign-in" && row.operation]
                      .filter(Boolean)
                      .join(" · ")
                  ),
              },
              { header: t.objects, grow: true, width: "20%", cell: (row) => row.objects?.join(", ") || null },
              { header: t.door, cell: (row) => row.door },
              { header: t.took, align: "right", cell: (row) => formatDuration(row.elapsed_ms) },
            ]}
            empty={<Empty compact icon={SearchX} title={t.noEvents} />}
          />
        )}
      </QueryState>
      <Inline>
        <Muted small>
          {[!admin && t.auditScope, kept && t.retention(kept.retention_days)].filter(Boolean).join(" ")}
        </Muted>
        <Spacer />
        <Button small icon={ChevronsLeft} disabled={!filters.before} onClick={() => set({})}>
          {t.newest}
        </Button>
        <Button
          small
          icon={ChevronRight}
          disabled={!last}
          onClick={() => set({ before: `${last?.started_at}_${last?.id}` })}
        >
          {t.older}
        </Button>
      </Inline>
      {id && chosen && <EventDrawer event={chosen} onClose={() => setId(null)} />}
    </>
  );
}
