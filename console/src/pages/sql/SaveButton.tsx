import { Save } from "lucide-react";
import { useEffect, useEffectEvent, useState } from "react";
import { DOCUMENTS, useAction, useLogin } from "../../api";
import { words } from "../../i18n";
import { Button, toast } from "../../ui";
import { t } from "./messages";
import { QUERY_KIND, queryBody } from "./query";
import { NameDialog, type Naming, saveOrAsk } from "./saving";
import { withoutSecrets } from "./secrets";
import { changeTab, isUnsaved, type Tab } from "./tabs";

async function saveTab(tab: Tab, owner: string, { name, shared }: Naming): Promise<boolean> {
  const body = queryBody(tab);
  const known = tab.saved?.is_own && tab.saved.name === name ? tab.saved.version : 0;
  const version = await saveOrAsk({ kind: QUERY_KIND, name, body, shared, version: known });
  if (version === undefined) return false;
  changeTab(tab.id, { title: name, saved: { name, owner, is_own: true, shared, version, body } });
  toast.success(t.savedAs(name), withoutSecrets(tab.sql) === tab.sql ? undefined : t.secretsLeftOut);
  return true;
}

export function SaveDialog({ tab, onClose }: { tab: Tab; onClose: () => void }) {
  const { user } = useLogin();
  const initial = { name: tab.title, shared: Boolean(tab.saved?.is_own && tab.saved.shared) };
  return (
    <NameDialog
      title={t.saveQuery}
      initial={initial}
      onSubmit={(naming) => saveTab(tab, user, naming)}
      onClose={onClose}
    />
  );
}

/** Saves over the user's own query, and asks for a name for any other. Ctrl+S does the same. */
export function SaveButton({ tab }: { tab: Tab }) {
  const { user } = useLogin();
  const [isNaming, setNaming] = useState(false);
  const again = useAction((naming: Naming) => saveTab(tab, user, naming), { outdates: DOCUMENTS });
  const isIdle = tab.saved?.is_own ? !isUnsaved(tab) : tab.sql.trim() === "";
  const save = () => (tab.saved?.is_own ? again.mutate(tab.saved) : setNaming(true));
  const onKey = useEffectEvent((event: KeyboardEvent) => {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!isIdle && !again.isPending) save();
  });
  useEffect(() => {
    const listener = (event: KeyboardEvent) => onKey(event);
    window.addEventListener("keydown", listener);
    return () => window.removeEventListener("keydown", listener);
  }, []);
  return (
    <>
      <Button icon={Save} busy={again.isPending} disabled={isIdle} onClick={save}>
        {tab.saved && !tab.saved.is_own ? t.saveCopy : words.save}
      </Button>
      {isNaming && <SaveDialog tab={tab} onClose={() => setNaming(false)} />}
    </>
  );
}
