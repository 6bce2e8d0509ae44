import { Link } from "@tanstack/react-router";
import type { LucideIcon } from "lucide-react";
import type { CSSProperties, ReactNode } from "react";
import type { Target } from "./address";
import type { Tone } from "./Badge";
import css from "./Card.module.css";
import { cx } from "./classes";

export interface CardProps {
  title?: ReactNode;
  description?: ReactNode;
  actions?: ReactNode;
  /** No padding, for a table, a grid or a graph. */
  flush?: boolean;
  className?: string;
  style?: CSSProperties;
  children?: ReactNode;
}

export function Card({ title, description, actions, flush, className, style, children }: CardProps) {
  return (
    <section className={cx(css.card, className)} style={style}>
      {(title || actions) && (
        <div className={cx(css.head, flush && css.ruled)}>
          <div>
            {title && <h2>{title}</h2>}
            {description && <p>{description}</p>}
          </div>
          {actions && <div className={css.actions}>{actions}</div>}
        </div>
      )}
      <div className={cx(css.body, !flush && css.padded)} data-flush={flush || undefined}>
        {children}
      </div>
    </section>
  );
}

export interface StatProps {
  label: string;
  /** Undefined while it loads. */
  value: ReactNode;
  hint?: ReactNode;
  icon?: LucideIcon;
  tone?: Tone;
  link?: Target;
}

/** A headline figure. Put several in a `Grid`. */
export function Stat({ label, value, hint, icon: Icon, tone, link }: StatProps) {
  const content = (
    <>
      <span className={css.label}>
        {label}
        {Icon && <Icon size={15} />}
      </span>
      <span className={cx(css.value, value === undefined && css.waiting)} data-tone={tone}>
        {value}
      </span>
      {hint && <span className={css.hint}>{hint}</span>}
    </>
  );
  const className = cx(css.card, css.stat);
  return link ? (
    <Link {...link} className={className}>
      {content}
    </Link>
  ) : (
    <div className={className}>{content}</div>
  );
}

/** Names and their values. Those that are null, undefined or false are left out. */
export function Facts({ items }: { items: [label: string, value: ReactNode][] }) {
  return (
    <dl className={css.facts}>
      {items
        .filter(([, value]) => value != null && value !== false)
        .map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
