import type { UseQueryResult } from "@tanstack/react-query";
import {
  CircleAlert,
  CircleCheck,
  Inbox,
  Info,
  Lock,
  type LucideIcon,
  SearchX,
  TriangleAlert,
  Unplug,
} from "lucide-react";
import type { ReactNode } from "react";
import { ApiError, isKind } from "../api";
import { words } from "../i18n";
import type { Tone } from "./Badge";
import { Button } from "./Button";
import { cx } from "./classes";
import { t } from "./messages";
import css from "./States.module.css";

/** Grey lines in the place of what is loading, or with a `height` one block. */
export function Skeleton({ lines = 4, height }: { lines?: number; height?: number | string }) {
  return (
    <div role="status" aria-busy="true" aria-label={words.loading} className={css.skeleton}>
      {height ? (
        <span style={{ height }} />
      ) : (
        Array.from({ length: lines }, (_, line) => (
          <span key={line} style={{ width: `${92 - ((line * 23) % 45)}%` }} />
        ))
      )}
    </div>
  );
}

export interface EmptyProps {
  icon?: LucideIcon;
  tone?: Tone;
  title?: string;
  /** A button for the way on. */
  action?: ReactNode;
  /** For a small card. */
  compact?: boolean;
  /** What would be here, and how it gets here. */
  children?: ReactNode;
}

export function Empty({
  icon: Icon = Inbox,
  tone = "neutral",
  title = t.empty,
  action,
  compact,
  children,
}: EmptyProps) {
  return (
    <div className={cx(css.empty, compact && css.compact)} data-empty={tone}>
      <span className={css.symbol} data-tone={tone}>
        <Icon size={compact ? 16 : 20} />
      </span>
      <strong>{title}</strong>
      {children && <div className={css.explanation}>{children}</div>}
      {action && <div className={css.action}>{action}</div>}
    </div>
  );
}

export interface CalloutProps {
  tone?: Tone;
  title?: ReactNode;
  action?: ReactNode;
  children?: ReactNode;
}

export const TONE_ICONS: Record<Tone, LucideIcon> = {
  neutral: Info,
  accent: Info,
  purple: Info,
  success: CircleCheck,
  warning: TriangleAlert,
  danger: CircleAlert,
};

/** A notice within a page or a form. */
export function Callout({ tone = "accent", title, action, children }: CalloutProps) {
  const Icon = TONE_ICONS[tone];
  return (
    <div className={css.callout} data-tone={tone} role={tone === "danger" ? "alert" : undefined}>
      <Icon size={15} />
      <div className={css.said}>
        {title && <strong>{title}</strong>}
        {children && <div>{children}</div>}
      </div>
      {action}
    </div>
  );
}

/** The server's messages start in lower case, to follow "error: ". */
export function errorMessage(error: unknown): string {
  const message = error instanceof Error ? error.message : String(error);
  return message.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
}

/** An error's causes, excerpt and hint. */
export function ErrorDetails({ error }: { error: unknown }) {
  if (!(error instanceof ApiError)) return null;
  return (
    <div className={css.details}>
      {error.causes.map((cause, place) => (
        <p key={place}>{cause}</p>
      ))}
      {error.excerpt && <pre tabIndex={0}>{error.excerpt}</pre>}
      {error.hint && (
        <p>
          {t.hint}
          {error.hint}
        </p>
      )}
    </div>
  );
}

/** A failed action's error, within a form. Nothing if there is none. */
export function ErrorNote({ error }: { error: unknown }) {
  if (!error) return null;
  return (
    <Callout tone="danger" title={errorMessage(error)}>
      <ErrorDetails error={error} />
    </Callout>
  );
}

/** In the place of what could not be read. A refusal is explained, and not shown as a fault. */
export function ErrorState({
  error,
  onRetry,
  compact,
}: {
  error: unknown;
  onRetry?: () => void;
  compact?: boolean;
}) {
  const retry = onRetry && <Button onClick={onRetry}>{words.retry}</Button>;
  const look: EmptyProps = isKind(error, "denied")
    ? { icon: Lock, title: t.denied }
    : isKind(error, "not_found")
      ? { icon: SearchX, title: t.notFound }
      : isKind(error, "offline")
        ? { icon: Unplug, title: t.offline }
        : { icon: CircleAlert, tone: "danger", title: t.failed, action: retry };
  return (
    <Empty {...look} compact={compact}>
      <p>{errorMessage(error)}</p>
      {!isKind(error, "offline") && <ErrorDetails error={error} />}
    </Empty>
  );
}

export interface QueryStateProps<Data> {
  query: UseQueryResult<Data>;
  /** Shown for an empty list or a null. */
  empty?: ReactNode;
  loading?: ReactNode;
  compact?: boolean;
  children: (data: NonNullable<Data>) => ReactNode;
}

/** A query's loading, error and empty states. What was shown stays while the server is away or busy. */
export function QueryState<Data>({ query, empty, loading, compact, children }: QueryStateProps<Data>) {
  const { data, error } = query;
  if (error && (data === undefined || !isKind(error, "offline", "busy", "unavailable"))) {
    return <ErrorState error={error} onRetry={() => void query.refetch()} compact={compact} />;
  }
  if (data === undefined) return loading ?? <Skeleton />;
  if (data === null) return empty ?? <Empty icon={SearchX} title={t.notFound} compact={compact} />;
  return empty !== undefined && Array.isArray(data) && data.length === 0 ? empty : children(data);
}
