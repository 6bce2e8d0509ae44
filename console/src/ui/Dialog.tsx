import { X } from "lucide-react";
import { type ComponentProps, type ReactNode, useId, useLayoutEffect, useRef } from "react";
import { createPortal } from "react-dom";
import { words } from "../i18n";
import { Button, IconButton } from "./Button";
import { cx } from "./classes";
import css from "./Dialog.module.css";
import { ErrorNote } from "./States";

export interface ModalProps extends Omit<ComponentProps<"dialog">, "onClose"> {
  /** Without it, nothing but its owner closes it. */
  onClose?: () => void;
  /** A click outside closes it too. */
  light?: boolean;
}

/** A bare modal dialog, open while it is mounted. The browser traps the focus and gives it back. */
export function Modal({ onClose, light, className, ...rest }: ModalProps) {
  const ref = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    dialog?.querySelector<HTMLElement>("[data-autofocus]")?.focus();
    return () => dialog?.close();
  }, []);
  return createPortal(
    <dialog
      ref={ref}
      className={cx(css.modal, className)}
      onCancel={(event) => {
        // A file input's cancel bubbles up to here.
        if (event.target !== ref.current) return;
        event.preventDefault();
        onClose?.();
      }}
      // A browser lets a second Escape through whatever the page says.
      onClose={() => ref.current?.isConnected && !ref.current.open && ref.current.showModal()}
      onMouseDown={(event) => light && event.target === ref.current && onClose?.()}
      {...rest}
    />,
    document.body,
  );
}

export interface DialogProps {
  title: string;
  description?: ReactNode;
  onClose?: () => void;
  /** 420, 540 or 780 pixels. */
  size?: "small" | "medium" | "large";
  footer?: ReactNode;
  children?: ReactNode;
}

function Panel({ id, title, description, onClose, footer, children }: DialogProps & { id: string }) {
  return (
    <>
      <div className={css.head}>
        <h2 id={id}>{title}</h2>
        {description && <div className={css.description}>{description}</div>}
      </div>
      {children && (
        <div className={css.body} tabIndex={0}>
          {children}
        </div>
      )}
      {footer && <div className={css.footer}>{footer}</div>}
      {onClose && (
        <IconButton
          small
          icon={X}
          label={words.close}
          data-tip={undefined}
          className={css.close}
          onClick={onClose}
        />
      )}
    </>
  );
}

/** Open while it is mounted: `{open && <Dialog …/>}`. */
export function Dialog(props: DialogProps) {
  const id = useId();
  return (
    <Modal aria-labelledby={id} className={css[props.size ?? "medium"]} onClose={props.onClose}>
      <div className={css.panel}>
        <Panel id={id} {...props} />
      </div>
    </Modal>
  );
}

/** A panel at the right edge, for the details of one row. */
export function Drawer(props: DialogProps) {
  const id = useId();
  return (
    <Modal
      light
      aria-labelledby={id}
      className={cx(css.drawer, css[props.size ?? "medium"])}
      onClose={props.onClose}
    >
      <div className={css.panel}>
        <Panel id={id} {...props} />
      </div>
    </Modal>
  );
}

export interface FormDialogProps extends DialogProps {
  /** The button's verb. */
  submitLabel: string;
  onSubmit: () => void;
  /** From `useAction` with `inlineError`: its progress and its error are shown. */
  action?: { isPending: boolean; error: unknown };
  disabled?: boolean;
  danger?: boolean;
}

/** A dialog that is a form: Enter submits it, once its `required` fields are filled. */
export function FormDialog({
  submitLabel,
  onSubmit,
  action,
  disabled,
  danger,
  footer,
  children,
  ...props
}: FormDialogProps) {
  const id = useId();
  const buttons = (
    <>
      {footer && <div className={css.aside}>{footer}</div>}
      {props.onClose && <Button onClick={props.onClose}>{words.cancel}</Button>}
      <Button
        type="submit"
        variant={danger ? "danger" : "primary"}
        busy={action?.isPending}
        disabled={disabled}
      >
        {submitLabel}
      </Button>
    </>
  );
  return (
    <Modal aria-labelledby={id} className={css[props.size ?? "medium"]} onClose={props.onClose}>
      <form
        className={css.panel}
        onSubmit={(event) => {
          event.preventDefault();
          event.stopPropagation();
          onSubmit();
        }}
      >
        <Panel id={id} {...props} footer={buttons}>
          {Boolean(children || action?.error) && (
            <>
              {children}
              {Boolean(action?.error) && (
                <div ref={reveal}>
                  <ErrorNote error={action?.error} />
                </div>
              )}
            </>
          )}
        </Panel>
      </form>
    </Modal>
  );
}

function reveal(element: HTMLElement | null): void {
  element?.scrollIntoView({ block: "nearest" });
}
