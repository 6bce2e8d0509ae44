import { Link } from "@tanstack/react-router";
import { GitBranch, History, Tag } from "lucide-react";
import { useState } from "react";
import { useRows } from "../../../api";
import { formatCompact } from "../../../i18n";
import {
  Badge,
  Button,
  Card,
  Empty,
  Muted,
  QueryState,
  tableTarget,
  Time,
  useSearchParam,
} from "../../../ui";
import css from "./History.module.css";
import { operationName, t } from "./messages";
import { SnapshotView } from "./SnapshotView";
import { ancestry, figure, type Snapshot } from "./snapshots";
import type { Table } from "./table";

const PAGE = 100;

interface Ref {
  name: string;
  type: "BRANCH" | "TAG";
  id: string;
}

export function HistoryTab({ table }: { table: Table }) {
  const snapshots = useRows<Snapshot>(
    `SELECT CAST(snapshot_id AS STRING) AS id, CAST(parent_id AS STRING) AS parent, committed_at, operation, summary
     FROM ${table.sql}.snapshots`,
  );
  const refs = useRows<Ref>(`SELECT name, type, CAST(snapshot_id AS STRING) AS id FROM ${table.sql}.refs`);
  const empty = (
    <Empty icon={History} title={t.noSnapshots}>
      {t.noSnapshotsWhy}
    </Empty>
  );
  return (
    <QueryState query={snapshots} empty={empty}>
      {(snapshots) => (
        <QueryState query={refs}>
          {(refs) => <Timeline table={table} snapshots={snapshots} refs={refs} />}
        </QueryState>
      )}
    </QueryState>
  );
}

function Effect({ snapshot }: { snapshot: Snapshot }) {
  if (!("total-records" in snapshot.summary)) return null;
  if (snapshot.operation === "replace") {
    const [before, after] = [figure(snapshot, "deleted-data-files"), figure(snapshot, "added-data-files")];
    return before > 0 && <Muted>{t.filesBecame(before, after)}</Muted>;
  }
  const added = figure(snapshot, "added-records");
  // A row that is deleted by position is counted again when its file goes, or its delete file is rewritten.
  const removed =
    figure(snapshot, "deleted-records") +
    figure(snapshot, "added-position-deletes") -
    figure(snapshot, "removed-position-deletes");
  return (
    <span className={css.effect}>
      {added > 0 && <span data-tone="success">+{formatCompact(added)}</span>}
      {removed > 0 && <span data-tone="danger">−{formatCompact(removed)}</span>}
    </span>
  );
}

function Timeline({ table, snapshots, refs }: { table: Table; snapshots: Snapshot[]; refs: Ref[] }) {
  const newest = snapshots.toReversed().sort((a, b) => b.committed_at - a.committed_at);
  const current = refs.find(({ name }) => name === "main")?.id;
  const main = ancestry(snapshots, current);
  const onMain = new Set(main.map(({ id }) => id));
  const [wanted] = useSearchParam("snapshot");
  const find = (id?: string) => newest.find((snapshot) => snapshot.id === id);
  // A rewrite changes no row, so the last snapshot that did tells more.
  const telling = main.find(({ operation }) => operation !== "replace");
  const chosen = find(wanted) ?? telling ?? find(current) ?? (newest[0] as Snapshot);
  const [count, setCount] = useState(Math.max(PAGE, newest.indexOf(chosen) + 1));
  return (
    <div className={css.history}>
      <Card flush title={t.snapshots(snapshots.length)} className={css.pane}>
        <ol className={css.timeline} aria-label={t.timeline}>
          {newest.slice(0, count).map((snapshot) => (
            <li key={snapshot.id} data-current={snapshot.id === current || undefined}>
              <Link
                {...tableTarget(table.path, "history")}
                search={{ snapshot: snapshot.id }}
                replace
                data-chosen={snapshot === chosen || undefined}
              >
                <span className={css.line}>
                  <strong>{operationName(snapshot.operation)}</strong>
                  <Effect snapshot={snapshot} />
                </span>
                <span className={css.line}>
                  <Muted small>
                    <Time at={snapshot.committed_at} />
                  </Muted>
                  <span className={css.refs}>
                    {snapshot.id === current && <Badge tone="success">{t.current}</Badge>}
                    {refs
                      .filter(({ id, name }) => id === snapshot.id && name !== "main")
                      .map(({ name, type }) => (
                        <Badge key={name} icon={type === "TAG" ? Tag : GitBranch}>
                          {name}
                        </Badge>
                      ))}
                    {!onMain.has(snapshot.id) && <Badge tip={t.asideWhy}>{t.aside}</Badge>}
                  </span>
                </span>
              </Link>
            </li>
          ))}
          {count < newest.length && (
            <li className={css.more}>
              <Button small onClick={() => setCount(count + PAGE)}>
                {t.showOlder}
              </Button>
            </li>
          )}
        </ol>
      </Card>
      <SnapshotView
        key={chosen.id}
        table={table}
        line={ancestry(snapshots, chosen.id)}
        standing={chosen.id === current ? "current" : onMain.has(chosen.id) ? "ancestor" : "aside"}
      />
    </div>
  );
}
