import type { LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import css from "./Badge.module.css";

export type Tone = "neutral" | "accent" | "success" | "warning" | "danger" | "purple";

export interface BadgeProps {
  tone?: Tone;
  /** A dot before the text, for a state. */
  dot?: boolean;
  icon?: LucideIcon;
  tip?: string;
  children: ReactNode;
}

export function Badge({ tone = "neutral", dot, icon: Icon, tip, children }: BadgeProps) {
  return (
    <span className={css.badge} data-tone={tone} data-tip={tip}>
      {dot && <span className={css.dot} />}
      {Icon && <Icon size={12} />}
      <span className={css.text}>{children}</span>
    </span>
  );
}

/** A bar that is filled to `value`, from 0 to 1: a share, a score or an upload's progress. */
export function Meter({ label, value, tone = "accent" }: { label: string; value: number; tone?: Tone }) {
  const percent = Math.min(100, Math.max(0, value * 100)) || 0;
  return (
    <span
      className={css.meter}
      data-tone={tone}
      role="progressbar"
      aria-label={label}
      aria-valuenow={Math.round(percent)}
    >
      <span style={{ width: `${percent}%` }} />
    </span>
  );
}
