import { Link } from "@tanstack/react-router";
import type { LucideIcon } from "lucide-react";
import { useId } from "react";
import { formatCompact } from "../i18n";
import type { Target } from "./address";
import { t } from "./messages";
import css from "./Tabs.module.css";

export interface Tab extends Target {
  label: string;
  count?: number;
  /** By default, a tab is current when the address is its own or lies below it. */
  active?: boolean;
  /** Only its own address makes it current. */
  exact?: boolean;
}

/** Tabs are links, so that each has an address. */
export function Tabs({ tabs, label = t.views }: { tabs: Tab[]; label?: string }) {
  return (
    <nav aria-label={label} className={css.tabs}>
      {tabs.map(({ label, count, active, exact, ...target }) => (
        <Link
          key={label}
          {...target}
          activeOptions={{ exact: exact ?? active !== undefined, includeSearch: !exact }}
          aria-current={active ? "page" : undefined}
          data-current={active}
        >
          {label}
          {count ? <span className={css.count}>{formatCompact(count)}</span> : null}
        </Link>
      ))}
    </nav>
  );
}

export interface SegmentedProps<Value extends string> {
  label: string;
  value: Value;
  onValue: (value: Value) => void;
  options: readonly { value: Value; label: string; icon?: LucideIcon }[];
  /** Shows only the icons. */
  iconsOnly?: boolean;
}

/** One of a few choices, all in view: a filter, a range or a panel's mode. */
export function Segmented<Value extends string>({
  label,
  value,
  onValue,
  options,
  iconsOnly,
}: SegmentedProps<Value>) {
  const name = useId();
  return (
    <div role="radiogroup" aria-label={label} className={css.segmented}>
      {options.map(({ icon: Icon, ...option }) => (
        <label key={option.value} data-tip={iconsOnly ? option.label : undefined}>
          <input
            type="radio"
            name={name}
            checked={option.value === value}
            onChange={() => onValue(option.value)}
          />
          {Icon && <Icon size={14} />}
          <span className={iconsOnly ? "sr-only" : undefined}>{option.label}</span>
        </label>
      ))}
    </div>
  );
}
