import { Link } from "@tanstack/react-router";
import { LoaderCircle, type LucideIcon } from "lucide-react";
import type { ComponentProps, ReactNode } from "react";
import type { Target } from "./address";
import css from "./Button.module.css";
import { cx } from "./classes";

interface Look {
  /** A view has at most one primary button. */
  variant?: "primary" | "secondary" | "ghost" | "danger";
  small?: boolean;
  icon?: LucideIcon;
}

export interface ButtonProps extends Look, ComponentProps<"button"> {
  /** Shows a spinner and takes no clicks, but keeps the focus. */
  busy?: boolean;
}

export function Spinner({ size = 15 }: { size?: number }) {
  return <LoaderCircle size={size} className={css.spinner} />;
}

export function Button({
  variant = "secondary",
  small,
  icon: Icon,
  busy,
  className,
  children,
  onClick,
  ...rest
}: ButtonProps) {
  const size = small ? 14 : 15;
  return (
    <button
      type="button"
      className={cx(css.button, css[variant], small && css.small, className)}
      aria-disabled={busy || undefined}
      onClick={busy ? (event) => event.preventDefault() : onClick}
      {...rest}
    >
      {busy ? <Spinner size={size} /> : Icon && <Icon size={size} />}
      {children}
    </button>
  );
}

/** A button that is only an icon. Its label is its name and its tooltip. */
export function IconButton({ label, className, ...rest }: ButtonProps & { label: string; icon: LucideIcon }) {
  return (
    <Button
      variant="ghost"
      aria-label={label}
      data-tip={label}
      className={cx(css.square, className)}
      {...rest}
    />
  );
}

/** A link that looks like a button. With a `label` in place of children, it is only an icon. */
export function LinkButton({
  variant = "secondary",
  small,
  icon: Icon,
  label,
  children,
  ...target
}: Look & Target & { label?: string; children?: ReactNode }) {
  return (
    <Link
      {...target}
      aria-label={label}
      data-tip={label}
      className={cx(css.button, css[variant], small && css.small, !children && css.square)}
    >
      {Icon && <Icon size={small ? 14 : 15} />}
      {children}
    </Link>
  );
}
