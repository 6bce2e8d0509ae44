import { Link } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { createStore, nameParts, splitName, useStore } from "../api";
import { formatDateTime, formatRelative, type Instant, NONE } from "../i18n";
import { tableTarget } from "./address";
import { cx } from "./classes";
import css from "./Text.module.css";

export function Muted({ small, children }: { small?: boolean; children: ReactNode }) {
  return <span className={cx(css.muted, small && css.small)}>{children}</span>;
}

export function Kbd({ children }: { children: ReactNode }) {
  return <kbd className={css.kbd}>{children}</kbd>;
}

/** The key that shortcuts start with on this system. */
export const MOD_KEY =
  typeof navigator !== "undefined" && /Mac|iPhone|iPad/.test(navigator.userAgent) ? "⌘" : "Ctrl";

const ticks = createStore(0);
if (typeof window !== "undefined") window.setInterval(() => ticks.set(ticks.get() + 1), 20_000);

/** "5 minutes ago", kept up to date, with the full time as its tooltip. */
export function Time({ at }: { at: Instant }) {
  useStore(ticks);
  if (at == null) return <Muted>{NONE}</Muted>;
  return <time data-tip={formatDateTime(at)}>{formatRelative(at)}</time>;
}

export interface TableLinkProps {
  /** The whole name as SQL spells it, or its parts, or with `namespace` the last part. */
  name: string | readonly string[];
  /** As a system table's `namespace` column holds it. */
  namespace?: string;
  tab?: string;
}

/** A table's name, which leads to its page. */
export function TableLink({ name, namespace, tab }: TableLinkProps) {
  const parts =
    typeof name !== "string" ? name : namespace === undefined ? splitName(name) : nameParts(namespace, name);
  if (parts.length < 2) return parts.join("");
  return (
    <Link {...tableTarget(parts, tab)} className={css.tableLink}>
      <span>{parts.slice(0, -1).join(".")}.</span>
      {parts.at(-1)}
    </Link>
  );
}
