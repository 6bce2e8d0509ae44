import { Gauge, Link2, ListTree, Pencil, Play, SaveAll, Square, WandSparkles } from "lucide-react";
import { useState } from "react";
import { useStore } from "../../api";
import { words } from "../../i18n";
import { Button, copyText, Field, FormDialog, Input, Menu, MOD_KEY, toast } from "../../ui";
import { t } from "./messages";
import { NamespaceSelect } from "./NamespaceSelect";
import { activeRun, type Mode, runs } from "./runs";
import { SaveButton, SaveDialog } from "./SaveButton";
import { held } from "./sessions";
import css from "./Sql.module.css";
import { changeTab, savedLink, type Tab } from "./tabs";

export interface ToolbarProps {
  tab: Tab;
  hasSelection: boolean;
  onRun: (mode: Mode, isAll?: boolean) => void;
  onFormat: () => void;
}

function RenameDialog({ tab, onClose }: { tab: Tab; onClose: () => void }) {
  const [title, setTitle] = useState(tab.title);
  const rename = () => {
    changeTab(tab.id, { title: title.trim() || tab.title });
    onClose();
  };
  return (
    <FormDialog
      size="small"
      title={t.renameTitle}
      submitLabel={words.save}
      onSubmit={rename}
      onClose={onClose}
    >
      <Field label={words.name}>
        <Input autoFocus value={title} onValue={setTitle} />
      </Field>
    </FormDialog>
  );
}

export function Toolbar({ tab, hasSelection, onRun, onFormat }: ToolbarProps) {
  const [dialog, setDialog] = useState<"save" | "rename">();
  const active = activeRun(useStore(runs), tab.id);
  const own = useStore(held)[tab.id];
  const isEmpty = tab.sql.trim() === "";
  const cannotRun = isEmpty || (own !== undefined && !own.session);
  const { saved } = tab;
  return (
    <>
      <NamespaceSelect value={tab.namespace} onValue={(namespace) => changeTab(tab.id, { namespace })} />
      <SaveButton tab={tab} />
      <Menu
        label={t.explain}
        disabled={cannotRun || active !== undefined}
        items={[
          { label: t.explainPlan, icon: ListTree, onSelect: () => onRun("explain") },
          { label: t.explainAnalyze, icon: Gauge, onSelect: () => onRun("analyze") },
        ]}
      >
        {t.explain}
      </Menu>
      <Button
        disabled={cannotRun || active !== undefined}
        data-tip={`${MOD_KEY}+Shift+Enter`}
        onClick={() => onRun("run", true)}
      >
        {t.runAll}
      </Button>
      {active ? (
        <Button className={css.run} icon={Square} onClick={active.cancel}>
          {words.cancel}
        </Button>
      ) : (
        <Button
          className={css.run}
          variant="primary"
          icon={Play}
          disabled={cannotRun}
          data-tip={t.runTip(`${MOD_KEY}+Enter`)}
          onClick={() => onRun("run")}
        >
          {hasSelection ? t.runSelection : words.run}
        </Button>
      )}
      <Menu
        label={words.more}
        items={[
          { label: t.format, icon: WandSparkles, disabled: isEmpty, onSelect: onFormat },
          { label: t.saveAs, icon: SaveAll, disabled: isEmpty, onSelect: () => setDialog("save") },
          saved
            ? {
                label: t.copyLink,
                icon: Link2,
                onSelect: () => void copyText(savedLink(saved)).then((ok) => ok && toast.info(words.copied)),
              }
            : { label: t.rename, icon: Pencil, onSelect: () => setDialog("rename") },
        ]}
      />
      {dialog === "save" && <SaveDialog tab={tab} onClose={() => setDialog(undefined)} />}
      {dialog === "rename" && <RenameDialog tab={tab} onClose={() => setDialog(undefined)} />}
    </>
  );
}
