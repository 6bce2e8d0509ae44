import { Bookmark, History, Link2, Lock, SearchX, Trash2, Users } from "lucide-react";
import { useState } from "react";
import { DOCUMENTS, type LakeDocument, saveDocument, useAction, useDocuments, useLogin } from "../../api";
import { formatDuration, words } from "../../i18n";
import {
  confirm,
  copyText,
  Empty,
  IconButton,
  Menu,
  QueryState,
  SearchInput,
  Segmented,
  Time,
  toast,
  useSearchParam,
} from "../../ui";
import { useHistory } from "./history";
import { t } from "./messages";
import { QUERY_KIND } from "./query";
import { askAndDelete } from "./saving";
import { SchemaTree, type SchemaTreeProps } from "./SchemaTree";
import css from "./Side.module.css";
import { addTab, changeTab, openSaved, readTabs, savedLink, type Tab } from "./tabs";

export interface SidePanelProps extends Omit<SchemaTreeProps, "namespace"> {
  tab: Tab;
  onShow: (id: string) => void;
}

const SIDES = [
  { value: "tables", label: t.tables },
  { value: "saved", label: t.saved },
  { value: "history", label: t.history },
];
const TONES = { succeeded: "success", failed: "danger", cancelled: "neutral" };

const holds = (text: string, wanted: string) => text.toLowerCase().includes(wanted.trim().toLowerCase());
const noMatch = <Empty compact icon={SearchX} title={t.noMatch} />;
const tabsOf = ({ name, owner }: LakeDocument) =>
  readTabs().filter(({ saved }) => saved?.name === name && saved.owner === owner);

async function toggleSharing(document: LakeDocument) {
  const { kind, name, body } = document;
  const shared = !document.shared;
  const version = await saveDocument({ kind, name, body, shared, version: document.version });
  for (const { id, saved } of tabsOf(document)) {
    if (saved?.version === document.version) changeTab(id, { saved: { ...saved, shared, version } });
  }
}

async function remove(document: LakeDocument) {
  if (await askAndDelete(document))
    for (const { id } of tabsOf(document)) changeTab(id, { saved: undefined });
}

function SavedQueries({ tab, onShow }: Pick<SidePanelProps, "tab" | "onShow">) {
  const query = useDocuments(QUERY_KIND);
  const { admin } = useLogin();
  const [wanted, setWanted] = useState("");
  const share = useAction(toggleSharing, { outdates: DOCUMENTS });
  const item = (document: LakeDocument) => {
    const { name, owner, is_own, shared } = document;
    const isCurrent = tab.saved?.name === name && tab.saved.owner === owner;
    return (
      <li key={JSON.stringify([owner, name])} data-current={isCurrent || undefined}>
        <button type="button" className={css.entry} onClick={() => onShow(openSaved(document))}>
          <strong>{name}</strong>
          <small>
            {shared ? <Users size={12} /> : <Lock size={12} />}
            <span>{!is_own ? t.by(owner) : shared ? t.shared : t.private}</span> ·{" "}
            <Time at={document.updated_at} />
          </small>
        </button>
        <Menu
          small
          label={t.actionsFor(name)}
          items={[
            {
              label: t.copyLink,
              icon: Link2,
              onSelect: () => void copyText(savedLink(document)).then((ok) => ok && toast.info(words.copied)),
            },
            is_own && {
              label: shared ? t.unshare : t.share,
              icon: shared ? Lock : Users,
              onSelect: () => share.mutate(document),
            },
            (is_own || admin) && {
              label: words.delete,
              icon: Trash2,
              danger: true,
              divided: true,
              onSelect: () => void remove(document),
            },
          ]}
        />
      </li>
    );
  };
  return (
    <>
      <div className={css.find}>
        <SearchInput label={t.findSaved} value={wanted} onValue={setWanted} />
      </div>
      <QueryState
        compact
        query={query}
        empty={
          <Empty compact icon={Bookmark} title={t.noSaved}>
            {t.noSavedNote}
          </Empty>
        }
      >
        {(all) => {
          const found = all.filter(({ name, owner, body }) => holds(`${name} ${owner} ${body}`, wanted));
          return found.length > 0 ? <ul className={css.list}>{found.map(item)}</ul> : noMatch;
        }}
      </QueryState>
    </>
  );
}

function PastRuns({ onShow }: Pick<SidePanelProps, "onShow">) {
  const [all, clear] = useHistory();
  const [wanted, setWanted] = useState("");
  const found = all.filter(({ sql }) => holds(sql, wanted));
  const askAndClear = async () =>
    (await confirm({ title: t.askClearHistory, message: t.clearsHistory, action: t.clearHistory })) &&
    clear();
  return (
    <>
      <div className={css.find}>
        <SearchInput label={t.findPast} value={wanted} onValue={setWanted} />
        <IconButton
          icon={Trash2}
          label={t.clearHistory}
          disabled={all.length === 0}
          onClick={() => void askAndClear()}
        />
      </div>
      {all.length === 0 && (
        <Empty compact icon={History} title={t.noHistory}>
          {t.noHistoryNote}
        </Empty>
      )}
      {all.length > 0 && found.length === 0 && noMatch}
      <ul className={css.list}>
        {found.map(({ sql, namespace, at, ms, outcome, rows }, place) => (
          <li key={`${at}.${place}`}>
            <button type="button" className={css.entry} onClick={() => onShow(addTab({ sql, namespace }))}>
              <code>{sql.slice(0, 300)}</code>
              <small>
                <i role="img" aria-label={t.outcomes[outcome]} data-tone={TONES[outcome]} />
                <Time at={at} /> · {formatDuration(ms)}
                {rows !== undefined && <span> · {t.rows(rows)}</span>}
              </small>
            </button>
          </li>
        ))}
      </ul>
    </>
  );
}

export function SidePanel({ tab, onShow, ...tree }: SidePanelProps) {
  const [side, setSide] = useSearchParam("side", "tables");
  return (
    <aside aria-label={t.panel} className={css.side}>
      <Segmented label={t.panel} value={side} onValue={setSide} options={SIDES} />
      {side === "saved" ? (
        <SavedQueries tab={tab} onShow={onShow} />
      ) : side === "history" ? (
        <PastRuns onShow={onShow} />
      ) : (
        <SchemaTree namespace={tab.namespace} {...tree} />
      )}
    </aside>
  );
}
