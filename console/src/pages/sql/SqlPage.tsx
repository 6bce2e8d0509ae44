import { useLocation, useNavigate } from "@tanstack/react-router";
import { useEffect, useRef } from "react";
import { readDraft, writeDraft } from "../../api";
import { Page, useParam, useSearchParam } from "../../ui";
import { t } from "./messages";
import { addTab, readTabs, tabTarget, useTabs } from "./tabs";
import { Workbench } from "./Workbench";

const LAST_TAB = "sql.lastTab";

/** Finds the tab that the address names. Any other address leads on to a tab: a new one for `?sql=`, else the last. */
export function SqlPage() {
  const id = useParam("tab");
  const [[sql], [side]] = [useSearchParam("sql"), useSearchParam("side")];
  const { pathname, state } = useLocation();
  const navigate = useNavigate();
  const tabs = useTabs();
  const tab = sql ? undefined : tabs.find((open) => open.id === id);
  const isFound = tab !== undefined;
  const led = useRef<unknown>(null);

  useEffect(() => {
    if (isFound) return writeDraft(LAST_TAB, id);
    // The location changes a moment before the page's own parameters do.
    if (led.current === state || pathname.replace(/\/$/, "") !== (id ? `/sql/${id}` : "/sql")) return;
    led.current = state;
    const open = readTabs();
    const known = sql
      ? open.find((one) => one.sql === sql)
      : (open.find((one) => one.id === readDraft(LAST_TAB)) ?? open.at(-1));
    const next = known?.id ?? addTab(sql ? { sql, namespace: "default" } : {});
    void navigate({ ...tabTarget(next, { side: side || undefined }), replace: true });
  }, [isFound, id, sql, side, pathname, state, navigate]);

  return tab ? <Workbench tabs={tabs} tab={tab} /> : <Page fill title={t.title} />;
}
