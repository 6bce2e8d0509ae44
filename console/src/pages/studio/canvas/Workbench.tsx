import { useReactFlow } from "@xyflow/react";
import { useMemo, useState } from "react";
import { type LakeDocument, useRow } from "../../../api";
import { Badge, Page, Split, useSearchParam } from "../../../ui";
import { Inspector } from "../forms/Inspector";
import { JobForm } from "../forms/JobForm";
import { t } from "../messages";
import type { CanvasDocument } from "../model/canvas";
import { type Blueprint, newStep, removeStep } from "../model/edit";
import { type LiveJob, ONE_JOB, StandingBadge, standingOf } from "../standing";
import { Actions } from "./Actions";
import { Board, FIT } from "./Board";
import css from "./canvas.module.css";
import { Notices } from "./Notices";
import { Output } from "./Output";
import { Palette } from "./Palette";
import { useAnalysis } from "./useAnalysis";
import { useCanvas } from "./useCanvas";

interface WorkbenchProps {
  /** Empty until it is saved. */
  name: string;
  draftKey: string;
  stored: LakeDocument | null;
  document: CanvasDocument;
}

export function Workbench({ name, draftKey, stored, document }: WorkbenchProps) {
  const version = stored?.version ?? 0;
  const editing = useCanvas(
    draftKey,
    useMemo(() => ({ canvas: document.canvas, version }), [document, version]),
  );
  const { canvas, change } = editing;
  const examined = useAnalysis(canvas.steps);
  const [selectedId, select] = useSearchParam("step");
  const selected = canvas.steps.find(({ id }) => id === selectedId);
  const { data: job } = useRow<LiveJob>(document.published ? ONE_JOB : null, [name], {
    refetchInterval: 10_000,
  });
  const standing =
    document.published && job === undefined ? undefined : standingOf({ ...document, canvas }, job);
  const foreign = stored && !stored.is_own ? stored.owner : undefined;
  const [failure, setFailure] = useState<Error | null>(null);
  const flow = useReactFlow();

  const add = (blueprint: Blueprint, at?: { x: number; y: number }) => {
    const step = newStep(canvas.steps, blueprint, at, selected);
    change(({ steps }) => ({ steps: [...steps, step] }));
    select(step.id);
    if (!at) void flow.fitView(FIT);
  };
  const remove = (id: string) => {
    change(({ steps }) => ({ steps: removeStep(steps, id) }));
    select(null);
  };

  return (
    <Page
      fill
      title={name || t.newCanvas}
      crumbs={[{ label: t.studio, to: "/studio" }]}
      badges={
        <>
          {standing && <StandingBadge standing={standing} />}
          {editing.isDirty && <Badge tip={t.unsavedTip}>{t.unsaved}</Badge>}
        </>
      }
      actions={
        <Actions
          onFailure={setFailure}
          name={name}
          stored={stored}
          editing={editing}
          job={job ?? undefined}
          standing={standing}
        />
      }
    >
      <Notices
        failure={failure}
        onDismiss={() => setFailure(null)}
        foreign={foreign}
        job={job ?? undefined}
        standing={standing}
        editing={editing}
        version={version}
      />
      <div className={css.bench} aria-busy={!examined.isCurrent}>
        <Palette onAdd={add} />
        <Split id="studio.inspector" sized="second" initial={348} min={280}>
          <Split id="studio.output" direction="column" sized="second" initial={250}>
            <Board
              editing={editing}
              analysis={examined.analysis}
              selected={selected}
              onSelect={select}
              onAdd={add}
              onRemove={remove}
            />
            <Output
              name={name}
              editing={editing}
              examined={examined}
              selected={selected}
              job={job ?? undefined}
              foreign={foreign}
            />
          </Split>
          {selected ? (
            <Inspector
              key={selected.id}
              step={selected}
              editing={editing}
              finding={examined.analysis.get(selected.id)}
              onRemove={() => remove(selected.id)}
              onClose={() => select(null)}
            />
          ) : (
            <JobForm name={name} editing={editing} />
          )}
        </Split>
      </div>
    </Page>
  );
}
