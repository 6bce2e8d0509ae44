import { Link } from "@tanstack/react-router";
import { PanelLeft, Plus, Users, X } from "lucide-react";
import { useStore } from "../../api";
import { words } from "../../i18n";
import { confirm, IconButton, Spinner } from "../../ui";
import { t } from "./messages";
import { activeRun, endRuns, runs } from "./runs";
import { held } from "./sessions";
import css from "./Sql.module.css";
import { addTab, isUnsaved, removeTab, type Tab, tabTarget } from "./tabs";

export interface TabStripProps {
  tabs: Tab[];
  current: Tab;
  side?: string;
  onShow: (id: string) => void;
  onTogglePanel: () => void;
}

const reveal = (element: HTMLElement | null) =>
  element?.scrollIntoView({ block: "nearest", inline: "nearest" });

export function TabStrip({ tabs, current, side, onShow, onTogglePanel }: TabStripProps) {
  const [allRuns, allHeld] = [useStore(runs), useStore(held)];
  const inTransaction = ({ id }: Tab) => Boolean(allHeld[id]?.session && allHeld[id].inTransaction);

  async function close(tab: Tab) {
    const losses = [
      isUnsaved(tab) && t.losesText,
      inTransaction(tab) && t.losesTransaction,
      activeRun(allRuns, tab.id) && t.losesRun,
    ];
    const message = losses.filter(Boolean).join(" ");
    if (message && !(await confirm({ title: t.askClose(tab.title), message, action: words.close }))) return;
    endRuns(tab.id);
    removeTab(tab.id);
  }

  return (
    <div className={css.strip}>
      <IconButton small icon={PanelLeft} label={t.showPanel} onClick={onTogglePanel} />
      <nav aria-label={t.tabs}>
        {tabs.map((tab) => (
          <span
            key={tab.id}
            ref={tab === current ? reveal : undefined}
            className={css.tab}
            data-current={tab === current || undefined}
          >
            <Link {...tabTarget(tab.id, { side })} activeOptions={{ includeSearch: false }} title={tab.title}>
              {activeRun(allRuns, tab.id) ? <Spinner size={13} /> : tab.saved?.shared && <Users size={13} />}
              <span>{tab.title}</span>
              {inTransaction(tab) ? (
                <i role="img" aria-label={t.inTransaction} className={css.dot} data-tone="warning" />
              ) : (
                tab.saved &&
                isUnsaved(tab) && (
                  <i role="img" aria-label={t.unsaved} className={css.dot} data-tone="neutral" />
                )
              )}
            </Link>
            <button type="button" aria-label={t.closeTab(tab.title)} onClick={() => void close(tab)}>
              <X size={13} />
            </button>
          </span>
        ))}
      </nav>
      <IconButton
        small
        icon={Plus}
        label={t.newTab}
        onClick={() => onShow(addTab({ namespace: current.namespace }))}
      />
    </div>
  );
}
