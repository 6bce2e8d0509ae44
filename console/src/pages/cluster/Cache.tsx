import { Flame, Lock, Trash2 } from "lucide-react";
import { useState } from "react";
import { joinName, splitName, useLogin, useObjectNames, useRows } from "../../api";
import { formatBytes, formatNumber, formatPercent, words } from "../../i18n";
import {
  Button,
  Callout,
  Card,
  DataTable,
  Empty,
  Field,
  Grid,
  Input,
  QueryState,
  Stat,
  StatementDialog,
  useForm,
  useStatement,
} from "../../ui";
import { t } from "./messages";
import { Usage } from "./Usage";

interface Node {
  /** Null for the server. */
  worker: string | null;
  hit_rate: number | null;
  hits: number;
  misses: number;
  hit_bytes: number;
  miss_bytes: number;
  memory_bytes: number;
  memory_limit: number;
  disk_bytes: number;
  disk_limit: number;
  disk_problem: string | null;
}

function WarmDialog({ onClose }: { onClose: () => void }) {
  const form = useForm("cache", { table: "", condition: "" });
  const [table, condition] = [form.values.table.trim(), form.values.condition.trim()];
  return (
    <StatementDialog
      title={t.warm}
      description={t.warmHint}
      submitLabel={t.warmIt}
      sql={table ? `CACHE TABLE ${joinName(splitName(table))}${condition && ` WHERE ${condition}`}` : null}
      done={({ summary }) => summary.message ?? t.warmed}
      form={form}
      onClose={onClose}
    >
      <Field label={words.table}>
        <Input mono autoFocus {...form.bind("table")} suggestions={useObjectNames("table")} />
      </Field>
      <Field label={t.onlyWhere}>
        <Input mono {...form.bind("condition")} placeholder="day >= '2025-01-01'" />
      </Field>
    </StatementDialog>
  );
}

export function Cache() {
  const [{ admin }, { run }] = [useLogin(), useStatement()];
  const nodes = useRows<Node>(admin ? "SELECT * FROM system.cache" : null, [], { refetchInterval: 10_000 });
  const [warming, setWarming] = useState(false);
  const warm = (
    <Button small icon={Flame} onClick={() => setWarming(true)}>
      {t.warm}
    </Button>
  );
  const clear = () =>
    run({
      sql: "CLEAR CACHE",
      done: t.cleared,
      ask: { title: t.clearTitle, message: t.clearHint, action: t.clear },
    });
  const actions = (
    <>
      {warm}
      <Button small icon={Trash2} onClick={clear}>
        {t.clear}
      </Button>
    </>
  );
  const usage = (label: string, used: number, limit: number) => (
    <Usage
      label={label}
      used={used}
      limit={limit}
      text={limit ? `${formatBytes(used)} / ${formatBytes(limit)}` : t.off}
    />
  );
  const content = (rows: Node[]) => {
    const total = (figure: (node: Node) => number) => rows.reduce((sum, node) => sum + figure(node), 0);
    const [hits, reads] = [total((node) => node.hits), total((node) => node.hits + node.misses)];
    return (
      <>
        <Grid columns={4} min={160}>
          <Stat
            label={t.hitRate}
            value={formatPercent(reads ? hits / reads : null)}
            hint={t.blocksRead(reads)}
          />
          <Stat
            label={t.fromCache}
            value={formatBytes(total((node) => node.hit_bytes))}
            hint={t.sinceStart}
          />
          <Stat
            label={t.fromStore}
            value={formatBytes(total((node) => node.miss_bytes))}
            hint={t.sinceStart}
          />
          <Stat
            label={t.held}
            value={formatBytes(total((node) => node.memory_bytes + node.disk_bytes))}
            hint={t.ofRoom(formatBytes(total((node) => node.memory_limit + node.disk_limit)))}
          />
        </Grid>
        {rows.map(
          ({ worker, disk_problem }) =>
            disk_problem && (
              <Callout key={worker} tone="warning" title={worker ?? t.thisServer}>
                {disk_problem}
              </Callout>
            ),
        )}
        <Card flush title={t.caches} description={t.cacheHint} actions={actions}>
          <DataTable
            label={t.caches}
            rows={rows}
            columns={[
              { header: words.name, grow: true, value: (row) => row.worker ?? t.thisServer },
              { header: t.memory, cell: (row) => usage(t.memory, row.memory_bytes, row.memory_limit) },
              { header: t.disk, cell: (row) => usage(t.disk, row.disk_bytes, row.disk_limit) },
              {
                header: t.hitRate,
                align: "right",
                value: (row) => row.hit_rate,
                cell: (row) => formatPercent(row.hit_rate),
              },
              {
                header: t.hits,
                align: "right",
                value: (row) => row.hits,
                cell: (row) => formatNumber(row.hits),
              },
              {
                header: t.misses,
                align: "right",
                value: (row) => row.misses,
                cell: (row) => formatNumber(row.misses),
              },
            ]}
          />
        </Card>
      </>
    );
  };
  return (
    <>
      {admin ? (
        <QueryState query={nodes}>{content}</QueryState>
      ) : (
        <Empty icon={Lock} title={t.cacheForAdmins} action={warm}>
          {t.cacheHint}
        </Empty>
      )}
      {warming && <WarmDialog onClose={() => setWarming(false)} />}
    </>
  );
}
