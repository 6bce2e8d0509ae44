import { useNavigate } from "@tanstack/react-router";
import { useRef, useState } from "react";
import { flushSync } from "react-dom";
import { ApiError, useDraft, useStore } from "../../api";
import { Editor, type EditorHandle, type Problem } from "../../editor";
import { splitStatements, type Statement, statementAt } from "../../editor/tokens";
import { words } from "../../i18n";
import { confirm, cx, errorMessage, Page, Split, toast, useSearchParam } from "../../ui";
import { isDestructive } from "./destructive";
import { t } from "./messages";
import { Output } from "./Output";
import { ParameterBar } from "./ParameterBar";
import { isValid, parametersOf } from "./parameters";
import { placeOf } from "./place";
import { keyOf, type Mode, type Run, runs, startRun } from "./runs";
import { hasStars, withoutSecrets } from "./secrets";
import { SessionBar } from "./SessionBar";
import { SidePanel } from "./SidePanel";
import css from "./Sql.module.css";
import { addTab, changeTab, readTabs, type Tab, tabTarget } from "./tabs";
import { TabStrip } from "./TabStrip";
import { Toolbar } from "./Toolbar";

/** The fault of the run's last statement, as long as the text is the one that ran. */
function problemOf(run: Run | undefined, sql: string): Problem | undefined {
  const step = run?.steps.at(-1);
  const error = step?.error;
  if (
    run?.source !== sql ||
    !step ||
    !(error instanceof ApiError) ||
    ["cancelled", "offline"].includes(error.kind)
  )
    return undefined;
  return { message: [errorMessage(error), error.hint].filter(Boolean).join("\n"), ...placeOf(run, step) };
}

export function Workbench({ tabs, tab }: { tabs: Tab[]; tab: Tab }) {
  const editor = useRef<EditorHandle>(null);
  const navigate = useNavigate();
  const [[view, setView], [side]] = [useSearchParam("view", "results"), useSearchParam("side")];
  const [hasPanel, setHasPanel] = useDraft("sql.panel", innerWidth > 900);
  const [hasSelection, setHasSelection] = useState(false);
  const [enlarged, setEnlarged] = useState<string>();
  const all = useStore(runs);
  const shownRun = all[keyOf(tab.id, view === "plan" ? "explain" : "run")];
  const parameters = parametersOf(tab.sql, tab.parameters);

  const show = (id: string) => void navigate(tabTarget(id, { side: side || undefined }));

  function chosen(sql: string): Statement[] {
    const { from, to } = editor.current?.selection() ?? { from: 0, to: 0 };
    if (from === to) return [statementAt(sql, from)].filter((statement) => statement !== undefined);
    return splitStatements(sql.slice(from, to)).map((one) => ({
      ...one,
      from: one.from + from,
      to: one.to + from,
    }));
  }

  async function run(mode: Mode, isAll = false) {
    // A key can come before the page has caught up with the one before it.
    const current = readTabs().find(({ id }) => id === tab.id) ?? tab;
    const statements = (isAll ? splitStatements(current.sql) : chosen(current.sql)).slice(
      0,
      mode === "run" ? undefined : 1,
    );
    const wrong = statements
      .flatMap(({ text }) => parametersOf(text, current.parameters))
      .find((one) => !isValid(one));
    if (wrong) return toast.warning(t.badParameter(wrong.name));
    if (statements.some(({ text }) => hasStars(text))) return toast.warning(t.hasStars);
    const feared = mode === "run" ? statements.filter(isDestructive) : [];
    const sql = withoutSecrets(feared.map(({ text }) => text).join(";\n"));
    if (
      feared.length > 0 &&
      !(await confirm({ title: t.askDestroy(feared.length), message: t.destroys, sql, action: words.run }))
    )
      return;
    if ((mode === "run") === (view === "plan")) setView(mode === "run" ? null : "plan");
    await startRun(current, statements, mode);
  }

  function preview(title: string, sql: string) {
    const id = addTab({ title, sql, namespace: tab.namespace });
    const added = readTabs().find((open) => open.id === id);
    show(id);
    if (added) void startRun(added, splitStatements(sql), "run");
  }

  async function format() {
    const formatted = (await import("./format")).formatSql(tab.sql);
    if (formatted === undefined) toast.warning(t.cannotFormat);
    else if (readTabs().find(({ id }) => id === tab.id)?.sql === tab.sql)
      editor.current?.insert(formatted, { from: 0, to: tab.sql.length });
  }

  return (
    <Page
      fill
      title={t.title}
      actions={
        <Toolbar
          tab={tab}
          hasSelection={hasSelection}
          onRun={(...how) => void run(...how)}
          onFormat={() => void format()}
        />
      }
    >
      <Split id="sql.side" initial={264} min={220}>
        {hasPanel && (
          <SidePanel
            tab={tab}
            onInsert={(text) => editor.current?.insert(text)}
            onPreview={preview}
            onShow={show}
          />
        )}
        <>
          <TabStrip
            tabs={tabs}
            current={tab}
            side={side || undefined}
            onShow={show}
            onTogglePanel={() => setHasPanel(!hasPanel)}
          />
          <SessionBar tab={tab} onEnd={() => setView(null)} />
          <div className={cx(css.rest, enlarged === tab.id && css.enlarged)}>
            <Split id="sql.editor" direction="column" initial={280} min={96}>
              <>
                <Editor
                  key={tab.id}
                  ref={editor}
                  fill
                  complete
                  autoFocus
                  label={t.editor}
                  placeholder={t.placeholder}
                  memory={tab.id}
                  namespace={tab.namespace}
                  value={tab.sql}
                  problem={problemOf(shownRun, tab.sql)}
                  onChange={(sql) => changeTab(tab.id, { sql })}
                  onSelect={setHasSelection}
                  onRun={(isAll) => void run("run", isAll)}
                />
                {parameters.length > 0 && (
                  <ParameterBar
                    key={`${tab.id}.parameters`}
                    className={css.parameters}
                    canDefine
                    parameters={parameters}
                    onChange={(changed) =>
                      changeTab(tab.id, {
                        parameters: [...tab.parameters.filter(({ name }) => name !== changed.name), changed],
                      })
                    }
                    onEnter={() => void run("run")}
                  />
                )}
              </>
              <Output
                key={tab.id}
                tab={tab}
                run={shownRun}
                view={view}
                onView={setView}
                isLarge={enlarged === tab.id}
                onLarge={(isLarge) => setEnlarged(isLarge ? tab.id : undefined)}
                onExplain={(mode) => void run(mode)}
                onGoTo={(offset) => {
                  flushSync(() => setEnlarged(undefined));
                  editor.current?.goTo(offset);
                }}
              />
            </Split>
          </div>
        </>
      </Split>
    </Page>
  );
}
