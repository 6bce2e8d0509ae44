import { useIsMutating } from "@tanstack/react-query";
import { useState } from "react";
import { words } from "../../../i18n";
import { Button, Callout, Dialog, ErrorDetails, errorMessage, SqlBlock } from "../../../ui";
import { t } from "../messages";
import type { LiveJob, Standing } from "../standing";
import css from "./canvas.module.css";
import type { Editing } from "./useCanvas";

interface NoticesProps {
  /** The owner of another user's canvas. */
  foreign?: string;
  job?: LiveJob;
  standing?: Standing;
  editing: Editing;
  version: number;
  /** Why the last save has failed. */
  failure: Error | null;
  onDismiss: () => void;
}

/** What has happened to the canvas or its job outside this page. */
export function Notices({ foreign, job, standing, editing, version, failure, onDismiss }: NoticesProps) {
  const [showsJob, setShowsJob] = useState(false);
  const isSaving = useIsMutating() > 0;
  return (
    <div className={css.notices}>
      {failure && (
        <Callout
          tone="danger"
          title={errorMessage(failure)}
          action={
            <Button small onClick={onDismiss}>
              {words.close}
            </Button>
          }
        >
          <ErrorDetails error={failure} />
        </Callout>
      )}
      {foreign && <Callout tone="neutral">{t.foreign(foreign)}</Callout>}
      {standing === "changed" && !isSaving && (
        <Callout
          tone="warning"
          title={t.changedBySql}
          action={
            <Button small onClick={() => setShowsJob(true)}>
              {t.showJob}
            </Button>
          }
        >
          {t.changedBySqlHint}
        </Callout>
      )}
      {editing.isDirty && editing.version !== version && version > 0 && !isSaving && (
        <Callout
          tone="warning"
          title={t.savedElsewhere}
          action={
            <Button small onClick={editing.revert}>
              {t.takeSaved}
            </Button>
          }
        >
          {t.savedElsewhereHint}
        </Callout>
      )}
      {showsJob && job && (
        <Dialog size="large" title={t.jobNow(job.name)} onClose={() => setShowsJob(false)}>
          <SqlBlock sql={job.definition} maxHeight="60vh" />
        </Dialog>
      )}
    </div>
  );
}
