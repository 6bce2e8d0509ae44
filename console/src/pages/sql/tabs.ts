/** The editor's tabs, which are kept in the browser and shared by its windows. */
import { useMemo } from "react";
import { createStore, type LakeDocument, readDraft, useDraft, useStore, writeDraft } from "../../api";
import type { Target } from "../../ui";
import { t } from "./messages";
import { DEFAULT_NAMESPACE, parseBody, type Query, queryBody, readQuery } from "./query";
import { withoutSecrets } from "./secrets";

export interface Tab extends Query {
  id: string;
  title: string;
  /** The saved query, as it was when it was last opened or saved here. */
  saved?: Pick<LakeDocument, "name" | "owner" | "is_own" | "shared" | "version" | "body">;
}

const KEY = "sql.tabs";
const NO_TABS: Tab[] = [];

/** By tab, the text that holds a secret. It lives only as long as the page, and the draft has stars. */
const typed = createStore<Record<string, { sql: string; stored: string } | undefined>>({});

function withSecrets(stored: Tab[], secrets = typed.get()): Tab[] {
  return stored.map((tab) => {
    const own = secrets[tab.id];
    return own?.stored === tab.sql ? { ...tab, sql: own.sql } : tab;
  });
}

const stored = () => readDraft<Tab[]>(KEY) ?? NO_TABS;
export const readTabs = () => withSecrets(stored());

export function useTabs(): Tab[] {
  const [tabs] = useDraft(KEY, NO_TABS);
  const secrets = useStore(typed);
  return useMemo(() => withSecrets(tabs, secrets), [tabs, secrets]);
}

export function changeTab(id: string, change: Partial<Tab>): void {
  const safe = { ...change };
  if (change.sql !== undefined) {
    safe.sql = withoutSecrets(change.sql);
    typed.set({
      ...typed.get(),
      [id]: safe.sql === change.sql ? undefined : { sql: change.sql, stored: safe.sql },
    });
  }
  writeDraft(
    KEY,
    stored().map((tab) => (tab.id === id ? { ...tab, ...safe } : tab)),
  );
}

/** Gives the new tab's id. */
export function addTab(given: Partial<Tab> = {}): string {
  const tabs = stored();
  let number = 1;
  while (tabs.some(({ title }) => title === t.untitled(number))) number++;
  const id = Math.random().toString(36).slice(2, 10);
  const namespace = tabs.at(-1)?.namespace ?? DEFAULT_NAMESPACE;
  writeDraft(KEY, [...tabs, { id, title: t.untitled(number), sql: "", namespace, parameters: [] }]);
  changeTab(id, { ...given, sql: given.sql?.replace(/\r\n?/g, "\n") ?? "" });
  return id;
}

export function removeTab(id: string): void {
  writeDraft(
    KEY,
    stored().filter((tab) => tab.id !== id),
  );
}

/** Whether closing it would lose anything. */
export function isUnsaved(tab: Tab): boolean {
  return tab.saved ? queryBody(tab) !== tab.saved.body : tab.sql.trim() !== "";
}

/** The tab that shows a saved query: one that is open already, else a new one. */
export function openSaved({ name, owner, is_own, shared, version, body }: LakeDocument): string {
  const query = readQuery(parseBody(body));
  const fresh = {
    ...query,
    title: name,
    saved: { name, owner, is_own, shared, version, body: queryBody(query) },
  };
  const open = readTabs().find(({ saved }) => saved?.name === name && saved.owner === owner);
  if (open && !isUnsaved(open)) changeTab(open.id, fresh);
  return open?.id ?? addTab(fresh);
}

export const tabTarget = (tab: string, search: Target["search"] = {}): Target => ({
  to: "/sql/{-$tab}",
  params: { tab },
  search,
});

export function savedLink({ name, owner }: { name: string; owner: string }): string {
  return `${location.origin}/sql/saved?${new URLSearchParams({ name, owner })}`;
}
