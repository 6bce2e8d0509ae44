import { GitCompareArrows, SquareTerminal, Undo2 } from "lucide-react";
import { useState } from "react";
import { useRows } from "../../../api";
import { QueryGrid } from "../../../grid";
import { formatDateTime } from "../../../i18n";
import {
  Badge,
  Button,
  Card,
  editorTarget,
  Empty,
  ErrorNote,
  Inline,
  LinkButton,
  Muted,
  QueryState,
  Select,
  useSearchParam,
  useStatement,
} from "../../../ui";
import { type Described, schemaChanges } from "./columns";
import css from "./History.module.css";
import { operationName, t } from "./messages";
import { rowsTouched, type Snapshot } from "./snapshots";
import { procedure, readable, type Table } from "./table";

/** A comparison that may read more rows waits to be asked for. */
const FEW_ROWS = 2_000_000;
const SHOWN_ROWS = 500;

export interface SnapshotViewProps {
  table: Table;
  /** The snapshot, and then its ancestors. */
  line: Snapshot[];
  standing: "current" | "ancestor" | "aside";
}

const asOf = (table: Table, { id }: Snapshot) =>
  `SELECT ${readable(table)} FROM ${table.sql} VERSION AS OF ${id}`;

export function SnapshotView({ table, line, standing }: SnapshotViewProps) {
  const [snapshot, ...ancestors] = line as [Snapshot, ...Snapshot[]];
  const [wanted, setBase] = useSearchParam("from");
  const base = ancestors.find(({ id }) => id === wanted) ?? ancestors[0];
  const [statement, when] = [useStatement(), formatDateTime(snapshot.committed_at)];
  const verb = standing === "ancestor" ? t.rollBack : t.makeCurrent;
  const restore = () =>
    statement.run({
      sql: procedure(
        table,
        standing === "ancestor" ? "rollback_to_snapshot" : "set_current_snapshot",
        `snapshot_id => ${snapshot.id}`,
      ),
      ask: { title: t.restoreQuestion(table.path.join("."), when), message: t.restoreWhat, action: verb },
      done: t.restored(when),
    });
  const mayRestore =
    table.type === "table" &&
    table.access.may("ALTER", "INSERT", "UPDATE", "DELETE") &&
    standing !== "current";
  return (
    <Card
      flush
      className={css.pane}
      title={`${operationName(snapshot.operation)} · ${when}`}
      description={[t.snapshotId(snapshot.id), snapshot.summary["engine-name"]].filter(Boolean).join(" · ")}
      actions={
        <>
          <LinkButton small icon={SquareTerminal} {...editorTarget(`${asOf(table, snapshot)} LIMIT 100`)}>
            {t.query}
          </LinkButton>
          {mayRestore && (
            <Button small icon={Undo2} busy={Boolean(statement.running)} onClick={restore}>
              {verb}
            </Button>
          )}
        </>
      }
    >
      {base ? (
        <>
          <Inline wrap className={css.strip}>
            <Muted>{t.changesSince}</Muted>
            <Select
              aria-label={t.changesSince}
              value={base.id}
              onValue={setBase}
              options={ancestors.map((own, place) => ({
                value: own.id,
                label: `${t.stepsBack(place + 1)} · ${operationName(own.operation)} · ${formatDateTime(own.committed_at)}`,
              }))}
            />
          </Inline>
          <SchemaDifference table={table} from={base} to={snapshot} />
          <RowDifference key={base.id} table={table} from={base} line={line.slice(0, line.indexOf(base))} />
        </>
      ) : (
        <>
          <div className={css.strip}>
            <Muted>{snapshot.parent ? t.parentExpired : t.firstSnapshot}</Muted>
          </div>
          <div className={css.grid}>
            <QueryGrid readOnly label={t.tabs.sample} sql={`${asOf(table, snapshot)} LIMIT 100`} />
          </div>
        </>
      )}
    </Card>
  );
}

function SchemaDifference({ table, from, to }: { table: Table; from: Snapshot; to: Snapshot }) {
  const before = useRows<Described>(`DESCRIBE ${asOf(table, from)}`);
  const after = useRows<Described>(`DESCRIBE ${asOf(table, to)}`);
  const changes = before.data && after.data && schemaChanges(before.data, after.data);
  return (
    <Inline wrap className={css.strip} aria-busy={before.isPending || after.isPending}>
      <Muted>{t.columns}</Muted>
      <ErrorNote error={before.error ?? after.error} />
      {changes?.length === 0 && <span>{t.unchanged}</span>}
      {changes?.map(({ name, before, after }) => (
        <Badge key={name} tone={!before ? "success" : after ? "warning" : "danger"}>
          {!before ? `+ ${name} ${after}` : after ? `${name} ${before} → ${after}` : `− ${name} ${before}`}
        </Badge>
      ))}
    </Inline>
  );
}

const KINDS = [
  ["INSERT", "success", t.rowsAdded],
  ["UPDATE_AFTER", "warning", t.rowsUpdated],
  ["DELETE", "danger", t.rowsRemoved],
] as const;

/** `line` is the snapshots after `from`, newest first. */
function RowDifference({ table, from, line }: { table: Table; from: Snapshot; line: Snapshot[] }) {
  const [isAsked, setAsked] = useState(false);
  const runs = isAsked || rowsTouched(line) < FEW_ROWS;
  const [changes, params] = ["table_changes($1, $2, $3)", [table.sql, from.id, line[0]?.id ?? ""]];
  const counts = useRows<{ kind: string; count: number }>(
    runs ? `SELECT _change_type AS kind, count(*) AS count FROM ${changes} GROUP BY _change_type` : null,
    params,
    { staleTime: Infinity },
  );
  if (!runs) {
    const action = <Button onClick={() => setAsked(true)}>{t.compareRows}</Button>;
    return (
      <Empty icon={GitCompareArrows} title={t.compareTitle} action={action}>
        {t.compareCost}
      </Empty>
    );
  }
  const same = (
    <Empty icon={GitCompareArrows} title={t.sameRows}>
      {t.sameRowsWhy}
    </Empty>
  );
  return (
    <QueryState query={counts} empty={same}>
      {(counts) => (
        <>
          <Inline wrap className={css.strip}>
            <Muted>{t.rows}</Muted>
            {KINDS.map(([kind, tone, said]) => {
              const count = counts.find((row) => row.kind === kind)?.count;
              return count ? (
                <Badge key={kind} tone={tone}>
                  {said(count)}
                </Badge>
              ) : null;
            })}
            {counts.reduce((sum, { count }) => sum + count, 0) > SHOWN_ROWS && (
              <Muted small>{t.firstShown(SHOWN_ROWS)}</Muted>
            )}
          </Inline>
          <div className={css.grid}>
            <QueryGrid
              readOnly
              label={t.changedRows}
              sql={`SELECT _change_type, * EXCEPT (_change_type, _snapshot_id) FROM ${changes} LIMIT ${SHOWN_ROWS}`}
              params={params}
            />
          </div>
        </>
      )}
    </QueryState>
  );
}
