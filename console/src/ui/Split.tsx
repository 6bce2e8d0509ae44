import { type KeyboardEvent, type PointerEvent, type ReactNode, useRef } from "react";
import { useDraft } from "../api";
import { cx } from "./classes";
import { t } from "./messages";
import css from "./Split.module.css";

export interface SplitProps {
  /** The size is remembered under this name. */
  id: string;
  /** Side by side, or one above the other. */
  direction?: "row" | "column";
  /** The pane that has the size. The other takes the rest. */
  sized?: "first" | "second";
  /** In pixels. */
  initial: number;
  min?: number;
  /** If one is false or null, the other has all the room. */
  children: [ReactNode, ReactNode];
}

const KEY_STEPS: Record<string, number> = { ArrowLeft: -24, ArrowUp: -24, ArrowRight: 24, ArrowDown: 24 };

/** Two panes that fill their parent, with a line between them that the pointer or the arrow keys move. */
export function Split({
  id,
  direction = "row",
  sized = "first",
  initial,
  min = 120,
  children: [first, second],
}: SplitProps) {
  const [size, setSize, reset] = useDraft(`split.${id}`, initial);
  const frame = useRef<HTMLDivElement>(null);
  const row = direction === "row";
  const both = Boolean(first && second);
  const resize = (wanted: (box: DOMRect) => number) => {
    const box = frame.current?.getBoundingClientRect();
    if (box) setSize(Math.round(Math.max(min, Math.min(wanted(box), (row ? box.width : box.height) - min))));
  };
  const drag = ({ currentTarget, pointerId, clientX, clientY }: PointerEvent) => {
    if (!currentTarget.hasPointerCapture(pointerId)) return;
    if (sized === "first") resize((box) => (row ? clientX - box.left : clientY - box.top));
    else resize((box) => (row ? box.right - clientX : box.bottom - clientY));
  };
  const step = ({ key }: KeyboardEvent) => {
    const by = KEY_STEPS[key];
    if (by) resize(() => size + (sized === "first" ? by : -by));
  };
  const pane = (content: ReactNode, which: typeof sized) =>
    content && (
      <div
        className={css.pane}
        style={both && which === sized ? { flex: `0 0 min(${size}px, 100% - ${min}px)` } : undefined}
      >
        {content}
      </div>
    );
  return (
    <div ref={frame} className={cx(css.split, css[direction])}>
      {pane(first, "first")}
      {both && (
        <div
          role="separator"
          tabIndex={0}
          aria-label={t.resize}
          aria-orientation={row ? "vertical" : "horizontal"}
          aria-valuenow={size}
          aria-valuemin={min}
          aria-valuemax={Math.max(size, row ? innerWidth : innerHeight)}
          className={css.handle}
          onPointerDown={(event) => {
            event.preventDefault();
            event.currentTarget.setPointerCapture(event.pointerId);
          }}
          onPointerMove={drag}
          onKeyDown={step}
          onDoubleClick={reset}
        />
      )}
      {pane(second, "second")}
    </div>
  );
}
