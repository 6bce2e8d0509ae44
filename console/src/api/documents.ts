import { useRow, useRows } from "./queries";
import { rowsOf } from "./result";
import { fetchRows, runSql } from "./sql";

/** A saved query, report, canvas or template. Its body may be anybody's text: check it before use. */
export interface LakeDocument {
  kind: string;
  name: string;
  owner: string;
  is_own: boolean;
  shared: boolean;
  version: number;
  updated_at: number;
  body: string;
}

const OF_KIND =
  "SELECT kind, name, owner, is_own, shared, version, updated_at, body FROM system.documents WHERE kind = $1";
const ONE = `${OF_KIND} AND name = $2 AND coalesce(owner = $3, is_own)`;

/** For an action's `outdates`. */
export const DOCUMENTS = ["system.documents"];

/** The user's own documents of a kind and the shared ones, newest first. */
export function useDocuments(kind: string) {
  return useRows<LakeDocument>(`${OF_KIND} ORDER BY updated_at DESC`, [kind]);
}

/** One document, by default the user's own, or null if there is none. */
export function useDocument(kind: string, name: string | null, owner?: string) {
  return useRow<LakeDocument>(name === null ? null : ONE, [kind, name, owner ?? null]);
}

export async function fetchDocument(
  kind: string,
  name: string,
  owner?: string,
): Promise<LakeDocument | null> {
  return (await fetchRows<LakeDocument>(ONE, [kind, name, owner ?? null]))[0] ?? null;
}

function call(procedure: string, named: Record<string, string | number | boolean | undefined>) {
  const given = Object.entries(named).filter(([, value]) => value !== undefined);
  const list = given.map(([name], place) => `${name} => $${place + 1}`).join(", ");
  return runSql(
    `CALL system.${procedure}(${list})`,
    given.map(([, value]) => value ?? null),
  );
}

export interface DocumentChange extends Pick<LakeDocument, "kind" | "name" | "body" | "shared"> {
  /** 0 to create it, else the version that was read. Another is refused as `conflict` or `already_exists`. */
  version: number;
  /** For an administrator who changes another user's. */
  owner?: string;
}

/** Gives the new version. */
export async function saveDocument({
  kind,
  name,
  body,
  shared,
  version,
  owner,
}: DocumentChange): Promise<number> {
  const result = await call("save_document", { kind, name, body, shared, version, owner });
  return Number(rowsOf(result)[0]?.version);
}

export async function dropDocument(kind: string, name: string, owner?: string): Promise<void> {
  await call("drop_document", { kind, name, owner });
}
