import type { LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import { cx, type Tone } from "../ui";
import css from "./graph.module.css";

export interface GraphCardProps {
  icon?: LucideIcon;
  tone?: Tone;
  title: string;
  subtitle?: ReactNode;
  /** At the end of the heading: a badge or a small button. */
  aside?: ReactNode;
  className?: string;
  children?: ReactNode;
}

/** A node's box, which fills the node. Its heading takes 52 pixels with the border, and `children` the rest. */
export function GraphCard({
  icon: Icon,
  tone = "neutral",
  title,
  subtitle,
  aside,
  className,
  children,
}: GraphCardProps) {
  return (
    <div className={cx(css.card, className)}>
      <div className={css.head}>
        {Icon && (
          <span className={css.symbol} data-tone={tone}>
            <Icon size={15} />
          </span>
        )}
        <div className={css.names}>
          <strong title={title}>{title}</strong>
          {subtitle && <span title={typeof subtitle === "string" ? subtitle : undefined}>{subtitle}</span>}
        </div>
        {aside}
      </div>
      {children}
    </div>
  );
}
