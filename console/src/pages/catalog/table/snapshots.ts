export interface Snapshot {
  /** Ids have more digits than a number holds. */
  id: string;
  parent: string | null;
  committed_at: number;
  operation: string;
  /** Empty for a user under a policy. */
  summary: Record<string, string>;
}

/** A snapshot and its ancestors, newest first, as far as none has expired. */
export function ancestry(snapshots: readonly Snapshot[], id: string | undefined): Snapshot[] {
  const left = new Map(snapshots.map((snapshot) => [snapshot.id, snapshot]));
  const line: Snapshot[] = [];
  for (let next = left.get(id ?? ""); next; next = left.get(next.parent ?? "")) {
    left.delete(next.id);
    line.push(next);
  }
  return line;
}

export const figure = ({ summary }: Snapshot, name: string): number => Number(summary[name] ?? 0);

/** How many stored rows a comparison over these snapshots may read. Infinite if one does not say. */
export function rowsTouched(snapshots: readonly Snapshot[]): number {
  const of = (snapshot: Snapshot) =>
    "total-records" in snapshot.summary
      ? ["added-records", "deleted-records", "added-position-deletes", "added-equality-deletes"]
          .map((name) => figure(snapshot, name))
          .reduce((sum, rows) => sum + rows)
      : Infinity;
  return snapshots.reduce((sum, snapshot) => sum + of(snapshot), 0);
}
