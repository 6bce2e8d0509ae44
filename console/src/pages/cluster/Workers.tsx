import { useQuery } from "@tanstack/react-query";
import { Server as ServerIcon } from "lucide-react";
import type { ReactNode } from "react";
import { request, useLogin, useRows } from "../../api";
import { formatBytes, formatDuration, formatNumber, formatPercent, NONE, words } from "../../i18n";
import {
  Badge,
  Card,
  CommandBlock,
  DataTable,
  Grid,
  Inline,
  Muted,
  QueryState,
  Skeleton,
  SqlBlock,
  Stack,
  Stat,
  StateBadge,
  Time,
} from "../../ui";
import { t } from "./messages";
import { parseMetrics, type ServerFigures } from "./metrics";
import { Usage } from "./Usage";

interface Worker {
  name: string;
  state: string;
  address: string | null;
  slots: number;
  running_tasks: number;
  finished_tasks: number;
  cpu: number | null;
  memory_bytes: number | null;
  memory_limit: number | null;
  cache_hit_rate: number | null;
  joined_at: number | null;
  seen_at: number | null;
  reason: string | null;
}

function useServer() {
  return useQuery({
    queryKey: ["metrics"],
    queryFn: async ({ signal }) => parseMetrics(await (await request("/api/v1/metrics", { signal })).text()),
    refetchInterval: 10_000,
  });
}

function Server({ figures }: { figures: ServerFigures }) {
  const settings = useRows<{ name: string; value: string }>(
    "SELECT name, value FROM system.settings WHERE name IN ('threads', 'memory_limit')",
  ).data;
  const setting = (name: string) => settings?.find((row) => row.name === name)?.value ?? NONE;
  const megabytes = /^(\d+)MB$/.exec(setting("memory_limit"))?.[1];
  return (
    <>
      <Inline>
        <ServerIcon size={16} />
        <h2>{t.thisServer}</h2>
        <Muted>{location.host}</Muted>
        <Badge>vatn {figures.version}</Badge>
      </Inline>
      <Grid columns={4} min={160}>
        <Stat
          label={t.uptime}
          value={formatDuration(figures.uptimeMs)}
          hint={t.connections(figures.connections)}
        />
        <Stat
          label={t.runningNow}
          value={formatNumber(figures.running)}
          hint={t.queuedAndThreads(figures.queued, setting("threads"))}
        />
        <Stat
          label={t.memory}
          value={formatBytes(figures.memoryBytes)}
          hint={t.memoryLimit(megabytes ? formatBytes(Number(megabytes) * 2 ** 20) : setting("memory_limit"))}
        />
        <Stat
          label={t.statementsRun}
          value={formatNumber(figures.ended)}
          hint={t.failedCount(figures.failed)}
        />
      </Grid>
    </>
  );
}

function Step({ text, children }: { text: string; children: ReactNode }) {
  return (
    <li>
      <Stack gap={2}>
        {text}
        {children}
      </Stack>
    </li>
  );
}

function AddWorker({ takesWorkers, isAlone }: { takesWorkers: boolean; isAlone: boolean }) {
  const { admin } = useLogin();
  const title = isAlone ? t.noWorkers : t.addWorker;
  if (!admin) return isAlone && <Card title={t.noVisibleWorkers} description={t.noVisibleWorkersHint} />;
  const join = "VATN_TOKEN=vatn_… vatn worker --join SERVER:7070 --listen 0.0.0.0:7071";
  return (
    <Card title={title} description={isAlone && t.noWorkersHint}>
      <ol style={{ display: "grid", gap: "var(--space-4)", margin: 0, paddingLeft: 20 }}>
        {!takesWorkers && (
          <Step text={t.stepListen}>
            <CommandBlock command="vatn serve --cluster-listen 0.0.0.0:7070" />
          </Step>
        )}
        <Step text={t.stepUser}>
          <SqlBlock
            sql={"CREATE USER workers;\nGRANT JOIN CLUSTER ON LAKE TO workers;\nCREATE TOKEN FOR workers;"}
          />
        </Step>
        <Step text={t.stepJoin}>
          <CommandBlock command={join} />
        </Step>
      </ol>
    </Card>
  );
}

export function Workers() {
  const server = useServer();
  const workers = useRows<Worker>("SELECT * FROM system.workers", [], { refetchInterval: 10_000 });
  const isPresent = ({ state }: Worker) => state === "active" || state === "draining";
  const [present, gone] = [
    workers.data?.filter(isPresent) ?? [],
    workers.data?.filter((worker) => !isPresent(worker)) ?? [],
  ];
  return (
    <>
      <QueryState query={server} compact loading={<Skeleton height={130} />}>
        {(figures) => <Server figures={figures} />}
      </QueryState>
      <QueryState query={workers}>
        {() => (
          <>
            {present.length > 0 && (
              <Card flush title={t.workers}>
                <DataTable
                  label={t.workers}
                  rows={present}
                  filter={present.length > 10}
                  columns={[
                    {
                      header: words.name,
                      grow: true,
                      value: (row) => row.name,
                      cell: (row) => <strong>{row.name}</strong>,
                    },
                    { header: words.state, cell: (row) => <StateBadge state={row.state} /> },
                    { header: t.address, value: (row) => row.address },
                    {
                      header: t.slots,
                      value: (row) => row.running_tasks,
                      cell: (row) => (
                        <Usage
                          label={t.slots}
                          used={row.running_tasks}
                          limit={row.slots}
                          text={`${row.running_tasks} / ${row.slots}`}
                        />
                      ),
                    },
                    {
                      header: "CPU",
                      value: (row) => row.cpu,
                      cell: (row) => (
                        <Usage label="CPU" used={row.cpu} limit={1} text={formatPercent(row.cpu)} />
                      ),
                    },
                    {
                      header: t.memory,
                      value: (row) => row.memory_bytes,
                      cell: (row) => (
                        <Usage
                          label={t.memory}
                          used={row.memory_bytes}
                          limit={row.memory_limit}
                          text={formatBytes(row.memory_bytes)}
                        />
                      ),
                    },
                    {
                      header: t.hitRate,
                      align: "right",
                      value: (row) => row.cache_hit_rate,
                      cell: (row) => formatPercent(row.cache_hit_rate),
                    },
                    {
                      header: t.tasks,
                      align: "right",
                      value: (row) => row.finished_tasks,
                      cell: (row) => formatNumber(row.finished_tasks),
                    },
                    {
                      header: t.joined,
                      value: (row) => row.joined_at,
                      cell: (row) => <Time at={row.joined_at} />,
                    },
                  ]}
                />
              </Card>
            )}
            {gone.length > 0 && (
              <Card flush title={t.formerWorkers}>
                <DataTable
                  label={t.formerWorkers}
                  rows={gone}
                  maxHeight={300}
                  initialSort={{ header: t.lastSeen, descending: true }}
                  columns={[
                    { header: words.name, value: (row) => row.name },
                    { header: words.state, cell: (row) => <StateBadge state={row.state} /> },
                    { header: t.reason, grow: true, value: (row) => row.reason },
                    {
                      header: t.lastSeen,
                      value: (row) => row.seen_at,
                      cell: (row) => <Time at={row.seen_at} />,
                    },
                  ]}
                />
              </Card>
            )}
            <AddWorker takesWorkers={server.data?.takesWorkers ?? false} isAlone={present.length === 0} />
          </>
        )}
      </QueryState>
    </>
  );
}
