import { History, Plus, Scaling as ScalingIcon, Trash2 } from "lucide-react";
import { useState } from "react";
import { quoteName, useLogin, useRows } from "../../api";
import { words } from "../../i18n";
import {
  Badge,
  Button,
  Card,
  CommandBlock,
  DataTable,
  Empty,
  Field,
  Grid,
  IconButton,
  Input,
  QueryState,
  Select,
  StatementDialog,
  Time,
  useForm,
  useStatement,
} from "../../ui";
import { t } from "./messages";
import { type RuleForm, ruleSql } from "./rules";

interface Rule {
  name: string;
  metric: string | null;
  at_most: number | null;
  workers: number | null;
  from_time: string | null;
  to_time: string | null;
  days: string | null;
  time_zone: string | null;
  definition: string;
}

interface ScalingEvent {
  decided_at: number;
  pool: string;
  from_workers: number;
  to_workers: number;
  rule: string | null;
  reason: string;
  error: string | null;
}

function RuleDialog({ onClose }: { onClose: () => void }) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const form = useForm<RuleForm>("scaling", {
    name: "",
    kind: "workers",
    amount: "2",
    from: "",
    to: "",
    days: "",
    zone,
    after: "10s",
  });
  const { kind, name } = form.values;
  const usual = (next: string) => ({
    kind: next,
    amount: next === "workers" ? "2" : next === "queued_tasks" ? "4" : "80",
  });
  return (
    <StatementDialog
      title={t.newRule}
      description={t.rulesHint}
      submitLabel={words.create}
      sql={ruleSql(form.values)}
      done={t.created(name)}
      form={form}
      onClose={onClose}
    >
      <Grid columns={2} gap={3}>
        <Field label={words.name}>
          <Input mono autoFocus {...form.bind("name")} />
        </Field>
        <Field label={t.keeps}>
          <Select
            value={kind}
            onValue={(next) => form.set(usual(next))}
            options={Object.entries(t.ruleKinds).map(([value, label]) => ({ value, label }))}
          />
        </Field>
        <Field label={t.amounts[kind] ?? ""}>
          <Input type="number" min={0} {...form.bind("amount")} />
        </Field>
        {kind === "workers" ? (
          <>
            <Field label={t.days}>
              <Input
                mono
                {...form.bind("days")}
                placeholder={t.everyDay}
                suggestions={["MON-FRI", "SAT,SUN"]}
              />
            </Field>
            <Field label={t.from} hint={t.hoursHint(zone)}>
              <Input type="time" {...form.bind("from")} />
            </Field>
            <Field label={t.to}>
              <Input type="time" {...form.bind("to")} />
            </Field>
          </>
        ) : (
          <Field label={t.after} hint={t.afterHint}>
            <Input mono {...form.bind("after")} suggestions={["5s", "30s", "1m", "5m"]} />
          </Field>
        )}
      </Grid>
    </StatementDialog>
  );
}

function describe({ metric, at_most, workers, from_time, to_time, days, time_zone }: Rule): string {
  if (metric)
    return metric === "queued_tasks"
      ? t.queuedAtMost(at_most ?? 0)
      : t.shareAtMost(metric === "cpu" ? "CPU" : t.memory, at_most ?? 0);
  return [t.workerCount(workers ?? 0), from_time && `${from_time}–${to_time}`, days, from_time && time_zone]
    .filter(Boolean)
    .join(" · ");
}

function Events() {
  const events = useRows<ScalingEvent>(
    "SELECT * FROM system.scaling_events ORDER BY decided_at DESC LIMIT 1000",
    [],
    { refetchInterval: 10_000 },
  );
  const empty = (
    <Empty
      compact
      icon={History}
      title={t.noEvents}
      action={<CommandBlock command="vatn serve --cluster-listen 7070 --autoscale processes" />}
    >
      {t.noEventsHint}
    </Empty>
  );
  const change = ({ from_workers, to_workers, error }: ScalingEvent) => (
    <Badge tone={error ? "danger" : to_workers > from_workers ? "accent" : "neutral"}>
      {from_workers} → {to_workers}
    </Badge>
  );
  return (
    <Card flush title={t.events}>
      <QueryState query={events} compact empty={empty}>
        {(rows) => (
          <DataTable
            label={t.events}
            rows={rows}
            filter={rows.length > 10}
            columns={[
              { header: t.time, value: (row) => row.decided_at, cell: (row) => <Time at={row.decided_at} /> },
              { header: t.workers, cell: change },
              { header: t.rule, value: (row) => row.rule },
              { header: t.reason, grow: true, value: (row) => row.error ?? row.reason },
              { header: t.pool, value: (row) => row.pool },
            ]}
          />
        )}
      </QueryState>
    </Card>
  );
}

export function Scaling() {
  const [{ admin }, { run }] = [useLogin(), useStatement()];
  const rules = useRows<Rule>("SELECT * FROM system.scaling_rules");
  const [creating, setCreating] = useState(false);
  const drop = ({ name }: Rule) =>
    run({
      sql: `DROP SCALING RULE ${quoteName(name)}`,
      done: t.dropped(name),
      ask: { title: t.dropTitle(name), message: t.dropHint, action: t.drop },
    });
  const create = admin && (
    <Button small icon={Plus} onClick={() => setCreating(true)}>
      {t.newRule}
    </Button>
  );
  const empty = (
    <Empty compact icon={ScalingIcon} title={admin ? t.noRules : t.scalingForAdmins}>
      {admin && t.noRulesHint}
    </Empty>
  );
  return (
    <>
      <Card flush title={t.rules} description={t.rulesHint} actions={create}>
        <QueryState query={rules} compact empty={empty}>
          {(rows) => (
            <DataTable
              label={t.rules}
              rows={rows}
              columns={[
                {
                  header: words.name,
                  value: (row) => row.name,
                  cell: (row) => <strong data-tip={row.definition}>{row.name}</strong>,
                },
                { header: t.keeps, grow: true, value: describe },
                admin && {
                  header: words.actions,
                  hideHeader: true,
                  width: 56,
                  cell: (row) => <IconButton small icon={Trash2} label={t.drop} onClick={() => drop(row)} />,
                },
              ]}
            />
          )}
        </QueryState>
      </Card>
      {admin && <Events />}
      {creating && <RuleDialog onClose={() => setCreating(false)} />}
    </>
  );
}
