import { Link } from "@tanstack/react-router";
import { ChevronRight, type LucideIcon } from "lucide-react";
import { type ReactNode, useEffect } from "react";
import type { Target } from "./address";
import { cx } from "./classes";
import { t } from "./messages";
import css from "./Page.module.css";

export interface PageProps {
  /** The heading, and the name of the browser's tab. */
  title: string;
  icon?: LucideIcon;
  /** The pages above this one. */
  crumbs?: (Target & { label: string })[];
  /** Beside the title. */
  badges?: ReactNode;
  description?: ReactNode;
  actions?: ReactNode;
  /** A `Tabs`. */
  tabs?: ReactNode;
  /** For an editor or a canvas: a low header, and a body with no padding that takes the height that is left. */
  fill?: boolean;
  children?: ReactNode;
}

/** Every page's frame. Its body is a column with gaps, which scrolls under the header. */
export function Page({
  title,
  icon: Icon,
  crumbs,
  badges,
  description,
  actions,
  tabs,
  fill,
  children,
}: PageProps) {
  useEffect(() => {
    document.title = `${title} · vatn`;
  }, [title]);
  return (
    <div className={cx(css.page, fill && css.fill)}>
      <header className={css.header}>
        <div className={css.bar}>
          {crumbs && crumbs.length > 0 && (
            <nav aria-label={t.breadcrumbs} className={css.crumbs}>
              {crumbs.map(({ label, ...target }, place) => (
                <span key={place}>
                  <Link {...target} activeOptions={{ exact: true }}>
                    {label}
                  </Link>
                  <ChevronRight size={14} />
                </span>
              ))}
            </nav>
          )}
          {Icon && <Icon className={css.icon} />}
          <h1>{title}</h1>
          {badges}
          <div className={css.actions}>{actions}</div>
        </div>
        {description && <div className={css.description}>{description}</div>}
        {tabs && <div className={css.tabs}>{tabs}</div>}
      </header>
      <div className={css.body} tabIndex={fill ? undefined : 0}>
        {children}
      </div>
    </div>
  );
}
