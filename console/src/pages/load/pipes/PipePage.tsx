import { useNavigate } from "@tanstack/react-router";
import { CircleCheck, FastForward, Pause, Play, RotateCcw, SearchX, Trash2 } from "lucide-react";
import { quoteName, useRow, useRows } from "../../../api";
import { formatBytes, formatNumber, NONE, words } from "../../../i18n";
import {
  Badge,
  Button,
  Callout,
  Card,
  CopyButton,
  DataTable,
  Empty,
  Facts,
  Grid,
  Menu,
  Meter,
  Muted,
  Page,
  QueryState,
  SqlBlock,
  Stat,
  TableLink,
  Tabs,
  Time,
  useParam,
  serversWord,
  useStatement,
} from "../../../ui";
import { type Access, useAccess } from "../../catalog/data";
import { MOST_REJECTS, Rejects } from "../BadRows";
import { t } from "./messages";
import {
  alter,
  kindOf,
  lagOf,
  type Pipe,
  PipeDestination,
  PipeSource,
  PipeState,
  pipeTarget,
  REFRESH_MS,
} from "./pipe";

export function PipePage() {
  const name = useParam("pipe");
  const query = useRow<Pipe>("SELECT * FROM system.pipes WHERE lower(name) = lower($1)", [name], {
    refetchInterval: REFRESH_MS,
  });
  const pipe = query.data;
  const access = useAccess(pipe ? `PIPE ${quoteName(name)}` : null);
  const showsRejects = useParam("tab") === "rejects";
  const tabs = [
    { label: t.overview, active: !showsRejects, ...pipeTarget(name) },
    { label: t.rejects, active: showsRejects, ...pipeTarget(name, "rejects") },
  ];
  const missing = (
    <Empty icon={SearchX} title={t.missing(name)}>
      {t.missingWhy}
    </Empty>
  );
  return (
    <Page
      title={pipe?.name ?? name}
      crumbs={[{ label: t.pipes, to: "/pipes" }]}
      badges={pipe && <PipeState pipe={pipe} />}
      description={pipe?.comment}
      actions={pipe && <Actions pipe={pipe} access={access} />}
      tabs={pipe?.rejects_table && <Tabs tabs={tabs} />}
    >
      <QueryState query={query} empty={missing}>
        {(pipe) =>
          showsRejects && pipe.rejects_table ? (
            <PipeRejects
              key={pipe.rejects}
              pipe={pipe}
              table={pipe.rejects_table}
              mayReplay={access.may("ALTER")}
            />
          ) : (
            <Overview pipe={pipe} />
          )
        }
      </QueryState>
    </Page>
  );
}

function Actions({ pipe, access }: { pipe: Pipe; access: Access }) {
  const [statement, navigate, kind] = [useStatement(), useNavigate(), kindOf(pipe)];
  const [isPaused, name] = [pipe.state === "paused", quoteName(pipe.name)];
  const [toggle, run] = [alter(pipe, isPaused ? "RESUME" : "PAUSE"), `RUN PIPE ${name}`];
  const recover = (how: keyof typeof t.recoveries) => {
    const { verb, what } = t.recoveries[how];
    const ask = { title: t.question(verb, pipe.name), message: what, action: verb };
    return { label: verb, onSelect: () => statement.run({ sql: alter(pipe, how), ask, done: serversWord }) };
  };
  const drop = () =>
    statement.run({
      sql: `DROP PIPE ${name}`,
      ask: { title: t.question(t.drop, pipe.name), message: t.dropWhat, action: t.drop },
      done: t.dropped(pipe.name),
      onDone: () => void navigate({ to: "/pipes" }),
    });
  const hasFailed = pipe.paused_by === "error" && kind !== "publish";
  return (
    <>
      {access.may("ALTER") && (
        <>
          {kind !== "http" && pipe.paused_by !== "user" && (
            <Button
              icon={FastForward}
              busy={statement.running === run}
              onClick={() => statement.run({ sql: run, done: serversWord })}
            >
              {t.run}
            </Button>
          )}
          <Button
            variant={isPaused ? "primary" : "secondary"}
            icon={isPaused ? Play : Pause}
            busy={statement.running === toggle}
            onClick={() => statement.run({ sql: toggle, done: (isPaused ? t.resumed : t.paused)(pipe.name) })}
          >
            {isPaused ? t.resume : t.pause}
          </Button>
        </>
      )}
      {access.may("DROP") && (
        <Menu
          label={words.more}
          items={[
            hasFailed && kind !== "catalog" && kind !== "http" && recover("REWIND"),
            hasFailed && recover("KEEP POSITION"),
            kind !== "http" && kind !== "publish" && recover("RESYNC"),
            { label: t.drop, icon: Trash2, danger: true, onSelect: drop },
          ]}
        />
      )}
    </>
  );
}

function Overview({ pipe }: { pipe: Pipe }) {
  const kind = kindOf(pipe);
  const definition = useRow<{ create_statement: string }>(`SHOW CREATE PIPE ${quoteName(pipe.name)}`);
  const address = `${location.origin}/api/v1/ingest/${encodeURIComponent(pipe.name)}`;
  return (
    <>
      {pipe.state === "paused" && pipe.paused_by !== "user" && (
        <Callout tone="danger" title={pipe.paused_by === "rejects" ? t.stoppedByRejects : t.stoppedByError}>
          <span style={{ whiteSpace: "pre-line" }}>{pipe.reason}</span>
        </Callout>
      )}
      {pipe.state === "retrying" && (
        <Callout tone="warning" title={t.retrying}>
          {pipe.last_error}
        </Callout>
      )}
      <Grid min={160}>
        <Stat label={t.lag} value={lagOf(pipe) ?? NONE} hint={kind === "catalog" ? t.mirrorLag : t.lagIs} />
        <Stat label={t.rows} value={formatNumber(pipe.rows)} hint={t.perSecond(pipe.rows_per_second ?? 0)} />
        {pipe.rejects_table && (
          <Stat
            label={t.rejects}
            value={formatNumber(pipe.rejects)}
            tone={pipe.rejects ? "warning" : undefined}
            hint={t.everSetAside}
            link={pipeTarget(pipe.name, "rejects")}
          />
        )}
        <Stat label={t.lastCommit} value={<Time at={pipe.last_commit} />} hint={t.commits(pipe.commits)} />
      </Grid>
      <Grid min={380} columns={2}>
        <Card title={t.route}>
          <Facts
            items={[
              [t.from, <PipeSource pipe={pipe} />],
              [t.into, <PipeDestination pipe={pipe} />],
              [
                t.pushTo,
                kind === "http" && (
                  <>
                    <code>POST {address}</code> <CopyButton text={address} />
                  </>
                ),
              ],
              [t.runsAs, pipe.owner],
              [t.retainedLog, pipe.retained_log_bytes !== null && formatBytes(pipe.retained_log_bytes)],
              [
                t.lastError,
                pipe.state !== "retrying" && pipe.last_error !== pipe.reason && pipe.last_error && (
                  <>
                    {pipe.last_error}{" "}
                    <Muted>
                      <Time at={pipe.last_error_time} />
                    </Muted>
                  </>
                ),
              ],
            ]}
          />
        </Card>
        <Card title={t.definition}>
          <QueryState compact query={definition}>
            {(row) => <SqlBlock sql={row.create_statement} />}
          </QueryState>
        </Card>
      </Grid>
      {kind === "catalog" && <Mirrored pipe={pipe.name} />}
      {kind === "files" && <LoadedFiles pipe={pipe.name} commits={pipe.commits} />}
    </>
  );
}

interface MirroredTable {
  source: string;
  target: string;
  state: keyof typeof t.mirrorStates;
  reason: string | null;
  chunks: number | null;
  chunks_copied: number | null;
}

function Mirrored({ pipe }: { pipe: string }) {
  const tables = useRows<MirroredTable>("SELECT * FROM system.mirrored_tables WHERE pipe = $1", [pipe], {
    refetchInterval: REFRESH_MS,
  });
  return (
    <Card flush title={t.tables}>
      <QueryState compact query={tables} empty={<Empty compact title={t.notCopiedYet} />}>
        {(tables) => (
          <DataTable
            label={t.tables}
            rows={tables}
            columns={[
              { header: t.from, value: ({ source }) => source },
              {
                header: t.into,
                value: ({ target }) => target,
                cell: ({ target }) => <TableLink name={target} />,
              },
              {
                header: words.state,
                value: ({ state }) => state,
                cell: ({ state }) => (
                  <Badge
                    dot
                    tone={state === "mirrored" ? "success" : state === "copying" ? "accent" : "warning"}
                  >
                    {t.mirrorStates[state]}
                  </Badge>
                ),
              },
              {
                header: t.progress,
                grow: true,
                cell: ({ state, chunks, chunks_copied, reason }) =>
                  state === "copying" && chunks ? (
                    <Meter label={t.progress} value={(chunks_copied ?? 0) / chunks} />
                  ) : (
                    reason
                  ),
              },
            ]}
          />
        )}
      </QueryState>
    </Card>
  );
}

interface LoadedFile {
  file: string;
  size: number | null;
  rows: number | null;
  rejects: number | null;
  loaded_at: number | null;
  error: string | null;
}

function LoadedFiles({ pipe, commits }: { pipe: string; commits: number }) {
  // The list may be long, so it is read again only when the pipe has committed.
  const files = useRows<LoadedFile>(
    `SELECT file, size, \`rows\`, rejects, loaded_at, error FROM system.loaded_files WHERE pipe = $1 AND $2 >= 0
     ORDER BY loaded_at DESC LIMIT 50`,
    [pipe, commits],
    { keepPrevious: true },
  );
  if (!files.data?.length) return null;
  return (
    <Card flush title={t.latestFiles}>
      <DataTable
        label={t.latestFiles}
        rows={files.data}
        columns={[
          { header: t.file, grow: true, cell: ({ file }) => file },
          files.data.some(({ error }) => error) && {
            header: t.error,
            grow: true,
            cell: ({ error }) => error,
          },
          { header: t.size, align: "right", cell: ({ size }) => formatBytes(size) },
          { header: t.rows, align: "right", cell: ({ rows }) => formatNumber(rows) },
          { header: t.rejects, align: "right", cell: ({ rejects }) => formatNumber(rejects) },
          { header: t.loadedAt, align: "right", cell: ({ loaded_at }) => <Time at={loaded_at} /> },
        ]}
      />
    </Card>
  );
}

function PipeRejects({ pipe, table, mayReplay }: { pipe: Pipe; table: string; mayReplay: boolean }) {
  const statement = useStatement();
  const replay = () =>
    statement.run({ sql: `REPLAY REJECTS FOR PIPE ${quoteName(pipe.name)}`, done: serversWord });
  const empty = <Empty icon={CircleCheck} tone="success" title={t.noRejects} />;
  if (pipe.rejects === 0) return empty;
  return (
    <Card
      flush
      title={<TableLink name={table} tab="sample" />}
      description={t.rejectsAre(MOST_REJECTS)}
      actions={
        mayReplay && (
          <Button icon={RotateCcw} busy={Boolean(statement.running)} onClick={replay}>
            {t.replay}
          </Button>
        )
      }
    >
      <Rejects table={table} pipe={pipe.name} empty={empty} />
    </Card>
  );
}
