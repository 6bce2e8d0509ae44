import { useNavigate } from "@tanstack/react-router";
import { CalendarClock, Copy, FilePen, Play, RotateCcw, Save, Users } from "lucide-react";
import { useEffect, useEffectEvent, useState } from "react";
import {
  DOCUMENTS,
  type LakeDocument,
  quoteName,
  quoteText,
  runSql,
  saveDocument,
  useAction,
} from "../../../api";
import { words } from "../../../i18n";
import {
  Button,
  confirm,
  Field,
  FormDialog,
  Grid,
  Input,
  Menu,
  MOD_KEY,
  Segmented,
  toast,
  useSearchParam,
} from "../../../ui";
import { canvasTarget, jobTarget } from "../address";
import { previewWindow } from "../compile/job";
import { t } from "../messages";
import type { TimeWindow } from "../model/canvas";
import type { LiveJob, Standing } from "../standing";
import { saveCanvas, StepProblem } from "./save";
import type { Editing } from "./useCanvas";

interface ActionsProps {
  name: string;
  stored: LakeDocument | null;
  editing: Editing;
  job?: LiveJob;
  standing?: Standing;
  /** Told why a save has failed, and null when the next begins. */
  onFailure: (error: Error | null) => void;
}

function RunDialog({
  job,
  window,
  onRun,
  onClose,
}: {
  job: LiveJob;
  window: TimeWindow;
  onRun: (range?: TimeWindow) => Promise<void>;
  onClose: () => void;
}) {
  const [which, setWhich] = useState<"latest" | "range">(window.start ? "range" : "latest");
  const [range, setRange] = useState(() => previewWindow(window, Date.now()));
  const run = useAction(() => onRun(which === "range" ? range : undefined), {
    inlineError: true,
    outdates: ["system.job"],
    onSuccess: onClose,
  });
  return (
    <FormDialog
      title={t.runJob(job.name)}
      description={t.runHint(job.time_zone)}
      submitLabel={words.run}
      action={run}
      onSubmit={run.mutate}
      onClose={onClose}
    >
      <Segmented
        label={t.windows}
        value={which}
        onValue={setWhich}
        options={[
          { value: "latest", label: t.latestWindow },
          { value: "range", label: t.rangeOfWindows },
        ]}
      />
      {which === "range" && (
        <Grid gap={3}>
          <Field label={t.from}>
            <Input
              required
              type="datetime-local"
              value={range.start}
              onValue={(start) => setRange({ ...range, start })}
            />
          </Field>
          <Field label={t.before}>
            <Input
              required
              type="datetime-local"
              value={range.end}
              onValue={(end) => setRange({ ...range, end })}
            />
          </Field>
        </Grid>
      )}
    </FormDialog>
  );
}

export function Actions({ name, stored, editing, job, standing, onFailure }: ActionsProps) {
  const navigate = useNavigate();
  const [, select] = useSearchParam("step");
  const [, showOutput] = useSearchParam("output", "preview");
  const [naming, setNaming] = useState<{ name: string; withJob: boolean } | null>(null);
  const [isRunning, setRunning] = useState(false);
  const isOwn = stored?.is_own ?? false;

  const save = useAction(
    async ({ name: wanted, withJob }: { name: string; withJob: boolean }) => {
      onFailure(null);
      const [isInPlace, { canvas }] = [isOwn && wanted === name && !naming, editing];
      const version = await saveCanvas({
        name: wanted,
        canvas,
        version: isInPlace ? editing.version : 0,
        withJob,
      }).catch((error) => {
        if (error instanceof StepProblem) select(error.step.id);
        if (!naming) onFailure(error);
        throw error;
      });
      if (version === null) return;
      toast.success(withJob ? t.jobSaved(wanted) : t.canvasSaved);
      setNaming(null);
      if (wanted === name && (isOwn || !stored)) return editing.settle({ canvas, version });
      await navigate({ ...canvasTarget(wanted), replace: !name });
      editing.discard();
    },
    { inlineError: true, outdates: ["system.job", ...DOCUMENTS] },
  );
  const askName = (withJob: boolean, suggested = name) => {
    save.reset();
    setNaming({ name: suggested, withJob });
  };
  const begin = (withJob: boolean) =>
    isOwn ? save.mutate({ name, withJob }) : askName(withJob && !stored, stored ? `${name}_copy` : name);

  const start = async (range?: TimeWindow) => {
    const windows = range ? ` FROM ${quoteText(range.start)} TO ${quoteText(range.end)}` : "";
    await runSql(`RUN JOB ${quoteName(name)}${windows} NOWAIT`);
    showOutput("runs");
  };
  const run = useAction(() => start(), { outdates: ["system.job"] });
  const share = useAction(
    (own: LakeDocument) => saveDocument({ ...own, owner: undefined, shared: !own.shared }),
    {
      outdates: DOCUMENTS,
      success: (_, own) => (own.shared ? t.nowPrivate : t.nowShared),
      onSuccess: (version, own) =>
        editing.version === own.version && editing.settle({ canvas: editing.saved, version }),
    },
  );
  const revert = async () => {
    if (await confirm({ title: t.revertAsk, action: t.revert })) editing.revert();
  };

  const press = useEffectEvent((event: KeyboardEvent) => {
    if (!(event.ctrlKey || event.metaKey) || document.querySelector("dialog[open]")) return;
    const key = event.key.toLowerCase();
    // A field undoes its own typing.
    const isTyping = (event.target as Element).closest(
      "input:not([type=checkbox], [type=radio]), textarea, [contenteditable]",
    );
    if (key === "s") void (save.isPending || begin(true));
    else if (key === "z" && !isTyping) (event.shiftKey ? editing.redo : editing.undo)?.();
    else if (key === "y" && !isTyping) editing.redo?.();
    else return;
    event.preventDefault();
  });
  useEffect(() => {
    const listener = (event: KeyboardEvent) => press(event);
    window.addEventListener("keydown", listener);
    return () => window.removeEventListener("keydown", listener);
  }, []);

  const isCurrent = standing === "current";
  return (
    <>
      <span data-tip={isCurrent ? undefined : t.saveFirst}>
        <Button
          icon={Play}
          disabled={!isCurrent}
          busy={run.isPending}
          onClick={() => (job?.schedule ? setRunning(true) : run.mutate())}
        >
          {words.run}
        </Button>
      </span>
      <Button
        variant="primary"
        icon={Save}
        busy={save.isPending}
        data-tip={`${MOD_KEY}+S`}
        onClick={() => begin(true)}
      >
        {stored && !isOwn ? t.saveCopy : t.saveJob}
      </Button>
      <Menu
        label={words.more}
        items={[
          { label: t.saveDraft, icon: FilePen, onSelect: () => begin(false) },
          isOwn && { label: t.saveCopy, icon: Copy, onSelect: () => askName(false, `${name}_copy`) },
          stored !== null &&
            isOwn && {
              label: stored.shared ? t.makePrivate : t.share,
              icon: Users,
              onSelect: () => share.mutate(stored),
            },
          job !== undefined && {
            label: t.openJob,
            icon: CalendarClock,
            onSelect: () => void navigate(jobTarget(job.name)),
          },
          {
            label: t.revert,
            icon: RotateCcw,
            divided: true,
            danger: true,
            disabled: !editing.isDirty,
            onSelect: () => void revert(),
          },
        ]}
      />
      {naming && (
        <FormDialog
          size="small"
          title={naming.withJob ? t.saveJob : stored ? t.saveCopy : t.saveDraft}
          description={naming.withJob ? t.saveJobHint : t.saveDraftHint}
          submitLabel={words.save}
          action={save}
          onSubmit={() => save.mutate({ ...naming, name: naming.name.trim() })}
          onClose={() => setNaming(null)}
        >
          <Field label={t.jobName}>
            <Input
              autoFocus
              required
              mono
              pattern=".*\S.*"
              placeholder="daily_revenue"
              value={naming.name}
              onValue={(typed) => setNaming({ ...naming, name: typed })}
            />
          </Field>
        </FormDialog>
      )}
      {isRunning && job && (
        <RunDialog job={job} window={editing.canvas.window} onRun={start} onClose={() => setRunning(false)} />
      )}
    </>
  );
}
