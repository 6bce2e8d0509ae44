import { useMemo, useState } from "react";
import { readDraft, useDraft } from "../../../api";
import { type Canvas, canvasBody } from "../model/canvas";
import { type History, redo, remember, undo } from "../model/history";

/** Unsaved work, with the version of the document that it began from. */
export interface Draft {
  canvas: Canvas;
  version: number;
}

export const draftKey = (name: string, owner?: string) => `studio.${JSON.stringify([name, owner ?? null])}`;

const textOf = (canvas: Canvas) => canvasBody({ canvas, published: null });

/** The canvas being edited: the saved one, until a change makes a draft of it in this browser. */
export function useCanvas(key: string, saved: Draft) {
  const [{ canvas, version }, setDraft, discard] = useDraft(key, saved);
  const [history, setHistory] = useState<History<Canvas>>({ past: [], future: [] });
  const savedText = useMemo(() => textOf(saved.canvas), [saved.canvas]);
  const present = () => readDraft<Draft>(key) ?? saved;
  const put = (next: Canvas) =>
    textOf(next) === savedText ? discard() : setDraft({ ...present(), canvas: next });
  const travel = (way: typeof undo) => () => {
    const moved = way(history, present().canvas);
    if (!moved) return;
    setHistory(moved[0]);
    put(moved[1]);
  };
  /** Quick changes with one `topic` are undone together. */
  const change = (edit: (canvas: Canvas) => Partial<Canvas>, topic?: string) => {
    const [before, now] = [present().canvas, Date.now()];
    const after = { ...before, ...edit(before) };
    if (textOf(after) === textOf(before)) return;
    setHistory((last) => remember(last, before, now, topic));
    put(after);
  };
  return {
    canvas,
    version,
    saved: saved.canvas,
    isDirty: textOf(canvas) !== savedText,
    change,
    undo: history.past.length > 0 ? travel(undo) : undefined,
    redo: history.future.length > 0 ? travel(redo) : undefined,
    revert: () => change(() => saved.canvas),
    /** Ends the draft, unless it was changed while `stored` was being saved. */
    settle(stored: Draft) {
      if (textOf(present().canvas) === textOf(stored.canvas)) discard();
      else setDraft({ ...present(), version: stored.version });
    },
    discard,
  };
}

export type Editing = ReturnType<typeof useCanvas>;
