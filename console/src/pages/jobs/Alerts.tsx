import { Bell, Pause, Play, Plus, Send, Trash2 } from "lucide-react";
import { useState } from "react";
import { LAKE, quoteName, useLogin, useMay, useRows } from "../../api";
import { words } from "../../i18n";
import {
  Button,
  Callout,
  Card,
  DataTable,
  Drawer,
  Empty,
  Facts,
  Menu,
  QueryState,
  Spacer,
  SqlBlock,
  StateBadge,
  stateLabel,
  Time,
  useSearchParam,
  useStatement,
} from "../../ui";
import { dropping, pausing } from "./actions";
import { AlertDialog, ChannelDialog } from "./AlertForms";
import { t } from "./messages";

interface Alert {
  name: string;
  condition: string | null;
  channels: string | null;
  state: string;
  incidents: number;
  evaluated_at: number | null;
  next_at: number | null;
  error: string | null;
  owner: string;
  comment: string | null;
  definition: string | null;
}

interface Incident {
  state: string;
  summary: string | null;
  since: number;
}

interface Delivery {
  channel: string | null;
  subject: string;
  state: string;
  created_at: number;
  error: string | null;
}

interface Channel {
  name: string;
  type: string;
  options: Record<string, string>;
  owner: string;
  comment: string | null;
}

const conditionOf = ({ condition }: Alert) => condition && (t.conditions[condition] ?? condition);

function AlertDrawer({ alert, onClose }: { alert: Alert; onClose: () => void }) {
  const { name } = alert;
  const incidents = useRows<Incident>(
    "SELECT * FROM system.alert_incidents WHERE alert = $1 ORDER BY since DESC",
    [name],
  ).data;
  const deliveries = useRows<Delivery>(
    "SELECT * FROM system.alert_deliveries WHERE alert = $1 ORDER BY number DESC LIMIT 100",
    [name],
  );
  const [may, { run, running }] = [useMay({ type: "alert", name: quoteName(name) }), useStatement()];
  const isPaused = alert.state === "paused";
  const evaluate = { sql: `RUN ALERT ${quoteName(name)}`, done: t.evaluated(name) };
  const footer = (may("ALTER") || may("DROP")) && (
    <>
      {may("DROP") && (
        <Button
          icon={Trash2}
          onClick={() => run({ ...dropping("ALERT", name, t.dropAlertHint), onDone: onClose })}
        >
          {t.drop}
        </Button>
      )}
      <Spacer />
      {may("ALTER") && (
        <Button icon={isPaused ? Play : Pause} onClick={() => run(pausing("ALERT", name, !isPaused))}>
          {isPaused ? t.resume : t.pause}
        </Button>
      )}
      {may("ALTER") && !isPaused && (
        <Button variant="primary" busy={running === evaluate.sql} onClick={() => run(evaluate)}>
          {t.evaluateNow}
        </Button>
      )}
    </>
  );
  return (
    <Drawer size="large" title={name} description={alert.comment} footer={footer} onClose={onClose}>
      <Facts
        items={[
          [words.state, <StateBadge state={alert.state} />],
          [t.condition, conditionOf(alert)],
          [t.channels, alert.channels],
          [t.lastEvaluated, <Time at={alert.evaluated_at} />],
          [t.nextEvaluation, alert.next_at && <Time at={alert.next_at} />],
          [words.owner, alert.owner],
        ]}
      />
      {alert.error && <Callout tone="danger">{alert.error}</Callout>}
      {alert.definition && <SqlBlock sql={alert.definition} />}
      {incidents && incidents.length > 0 && (
        <Card flush title={t.incidents}>
          <DataTable
            label={t.incidents}
            rows={incidents}
            maxHeight={300}
            columns={[
              { header: words.state, cell: (row) => <StateBadge state={row.state} /> },
              { header: t.details, grow: true, wrap: true, cell: (row) => row.summary },
              { header: t.since, cell: (row) => <Time at={row.since} /> },
            ]}
          />
        </Card>
      )}
      <Card flush title={t.messages}>
        <QueryState query={deliveries} compact empty={<Empty compact icon={Send} title={t.noMessages} />}>
          {(rows) => (
            <DataTable
              label={t.messages}
              rows={rows}
              columns={[
                { header: words.state, cell: (row) => <StateBadge state={row.state} /> },
                { header: t.subject, grow: true, cell: (row) => row.subject },
                rows.some((row) => row.error) && { header: t.error, grow: true, cell: (row) => row.error },
                { header: t.channel, cell: (row) => row.channel },
                { header: t.time, cell: (row) => <Time at={row.created_at} /> },
              ]}
            />
          )}
        </QueryState>
      </Card>
    </Drawer>
  );
}

export function Alerts() {
  const alerts = useRows<Alert>("SELECT * FROM system.alerts", [], { refetchInterval: 20_000 });
  const channels = useRows<Channel>("SELECT * FROM system.alert_channels");
  const [{ admin }, may, { run }] = [useLogin(), useMay(LAKE), useStatement()];
  const [name, setName] = useSearchParam("name", "", { push: true });
  const [dialog, setDialog] = useState<"alert" | "channel">();
  const chosen = alerts.data?.find((alert) => alert.name === name);
  const create = (what: "alert" | "channel", label: string) => (
    <Button small icon={Plus} onClick={() => setDialog(what)}>
      {label}
    </Button>
  );
  const menu = (channel: Channel) => (
    <Menu
      small
      label={words.actions}
      items={[
        {
          label: t.sendTest,
          onSelect: () => run({ sql: `TEST ALERT CHANNEL ${quoteName(channel.name)}`, done: t.testSent }),
        },
        admin && {
          label: t.drop,
          danger: true,
          onSelect: () => run(dropping("ALERT CHANNEL", channel.name, t.dropChannelHint)),
        },
      ]}
    />
  );
  return (
    <>
      <Card
        flush
        title={t.alerts}
        description={t.alertsHint}
        actions={may("CREATE ALERT") && create("alert", t.newAlert)}
      >
        <QueryState query={alerts} compact empty={<Empty compact icon={Bell} title={t.noAlerts} />}>
          {(rows) => (
            <DataTable
              label={t.alerts}
              rows={rows}
              filter={rows.length > 10}
              rowKey={(row) => row.name}
              onRowClick={(row) => setName(row.name)}
              selected={(row) => row === chosen}
              columns={[
                { header: words.name, value: (row) => row.name, cell: (row) => <strong>{row.name}</strong> },
                {
                  header: words.state,
                  value: (row) => stateLabel(row.state),
                  cell: (row) => <StateBadge state={row.state} tip={row.error} />,
                },
                { header: t.condition, grow: true, value: conditionOf },
                { header: t.incidents, align: "right", value: (row) => row.incidents },
                { header: t.channels, value: (row) => row.channels },
                {
                  header: t.lastEvaluated,
                  value: (row) => row.evaluated_at,
                  cell: (row) => <Time at={row.evaluated_at} />,
                },
                { header: words.owner, value: (row) => row.owner },
              ]}
            />
          )}
        </QueryState>
      </Card>
      <Card flush title={t.channels} actions={admin && create("channel", t.newChannel)}>
        <QueryState
          query={channels}
          compact
          empty={
            <Empty compact icon={Send} title={t.noChannels}>
              {t.needsChannel}
            </Empty>
          }
        >
          {(rows) => (
            <DataTable
              label={t.channels}
              rows={rows}
              columns={[
                { header: words.name, value: (row) => row.name },
                { header: words.type, value: (row) => t.channelTypes[row.type] ?? row.type },
                { header: t.details, value: (row) => row.options.to ?? row.options.format ?? "json" },
                { header: words.description, grow: true, value: (row) => row.comment },
                { header: words.actions, hideHeader: true, width: 56, cell: menu },
              ]}
            />
          )}
        </QueryState>
      </Card>
      {chosen && <AlertDrawer alert={chosen} onClose={() => setName(null)} />}
      {dialog === "alert" && (
        <AlertDialog
          channels={channels.data?.map((channel) => channel.name) ?? []}
          onClose={() => setDialog(undefined)}
        />
      )}
      {dialog === "channel" && <ChannelDialog onClose={() => setDialog(undefined)} />}
    </>
  );
}
