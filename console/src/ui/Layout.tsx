import type { HTMLAttributes } from "react";
import { cx } from "./classes";
import css from "./Layout.module.css";

interface BoxProps extends HTMLAttributes<HTMLDivElement> {
  /** A step of the spacing scale: 4, 8, 12, 16, 24 or 32 pixels. */
  gap?: 0 | 1 | 2 | 3 | 4 | 5 | 6;
}

const space = (gap: number) => (gap ? `var(--space-${gap})` : 0);

/** A column. With `fill` it takes its parent's free height. */
export function Stack({ gap = 4, fill, className, style, ...rest }: BoxProps & { fill?: boolean }) {
  return (
    <div
      className={cx(css.stack, fill && css.fill, className)}
      style={{ gap: space(gap), ...style }}
      {...rest}
    />
  );
}

/** A row, centred on its line. */
export function Inline({ gap = 2, wrap, className, style, ...rest }: BoxProps & { wrap?: boolean }) {
  return (
    <div
      className={cx(css.inline, wrap && css.wrap, className)}
      style={{ gap: space(gap), ...style }}
      {...rest}
    />
  );
}

/** Equal columns: as many as fit at `min` pixels each, and at most `columns`. */
export function Grid({
  gap = 4,
  min = 200,
  columns = 12,
  className,
  style,
  ...rest
}: BoxProps & { min?: number; columns?: number }) {
  const share = `(100% - ${columns - 1} * var(--space-${gap}, 0px)) / ${columns} - 0.1px`;
  const gridTemplateColumns = `repeat(auto-fit, minmax(min(100%, max(${min}px, ${share})), 1fr))`;
  return (
    <div
      className={cx(css.grid, className)}
      style={{ gap: space(gap), gridTemplateColumns, ...style }}
      {...rest}
    />
  );
}

/** Pushes what follows it in a row to the far end. */
export function Spacer() {
  return <span className={css.spacer} />;
}
