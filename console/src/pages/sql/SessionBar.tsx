import { useStore } from "../../api";
import { splitStatements } from "../../editor/tokens";
import { Badge, Button, Callout, confirm, Spacer } from "../../ui";
import { t } from "./messages";
import { activeRun, runs, startRun } from "./runs";
import { held, release } from "./sessions";
import css from "./Sql.module.css";
import type { Tab } from "./tabs";

/** What a tab's session holds, or has lost. `onEnd` is told that a transaction's end is on its way. */
export function SessionBar({ tab, onEnd }: { tab: Tab; onEnd: () => void }) {
  const own = useStore(held)[tab.id];
  const isBusy = activeRun(useStore(runs), tab.id) !== undefined;
  if (!own) return null;
  if (!own.session) {
    return (
      <div className={css.notices} role="alert">
        <Callout
          tone="warning"
          title={own.inTransaction ? t.lostTransaction : t.lostState}
          action={
            <Button small onClick={() => release(tab.id)}>
              {t.goOn}
            </Button>
          }
        >
          {t.lostWhy}
        </Callout>
      </div>
    );
  }
  const end = (sql: string) => {
    onEnd();
    void startRun(tab, splitStatements(sql), "run", sql);
  };
  const rollBack = async () =>
    (await confirm({ title: t.askRollBack, message: t.rollsBack, action: t.rollBack })) && end("ROLLBACK");
  const letGo = async () =>
    (await confirm({ title: t.askEndSession, message: t.losesState, action: t.endSession })) &&
    release(tab.id);
  return (
    <div className={css.session} data-tone={own.inTransaction ? "warning" : "neutral"}>
      <Badge dot tone={own.inTransaction ? "warning" : "neutral"}>
        {own.inTransaction ? t.inTransaction : t.hasState}
      </Badge>
      <span role="status">{own.inTransaction ? t.inTransactionNote : t.hasStateTip}</span>
      <Spacer />
      {own.inTransaction ? (
        <>
          <Button small disabled={isBusy} onClick={() => void rollBack()}>
            {t.rollBack}
          </Button>
          <Button small disabled={isBusy} onClick={() => end("COMMIT")}>
            {t.commit}
          </Button>
        </>
      ) : (
        <Button small disabled={isBusy} onClick={() => void letGo()}>
          {t.endSession}
        </Button>
      )}
    </div>
  );
}
