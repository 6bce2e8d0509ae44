import { X } from "lucide-react";
import { type ReactNode, useLayoutEffect, useRef } from "react";
import { createStore, isAbort, useStore } from "../api";
import { words } from "../i18n";
import type { Tone } from "./Badge";
import { IconButton } from "./Button";
import css from "./Floating.module.css";
import { ErrorDetails, errorMessage, TONE_ICONS } from "./States";
import { lift } from "./topLayer";

interface Toast {
  id: number;
  tone: Tone;
  title: string;
  detail?: ReactNode;
}

const MOST = 4;
const toasts = createStore<Toast[]>([]);
let lastId = 0;

function dismiss(id: number): void {
  toasts.set(toasts.get().filter((toast) => toast.id !== id));
}

function show(tone: Tone, ms: number, title: string, detail?: ReactNode): void {
  const id = ++lastId;
  toasts.set(
    [...toasts.get().filter((toast) => toast.title !== title), { id, tone, title, detail }].slice(-MOST),
  );
  setTimeout(() => dismiss(id), ms);
}

export const toast = {
  success: (title: string, detail?: ReactNode) => show("success", 5000, title, detail),
  info: (title: string, detail?: ReactNode) => show("accent", 6000, title, detail),
  warning: (title: string, detail?: ReactNode) => show("warning", 12_000, title, detail),
  error(error: unknown): void {
    if (!isAbort(error)) show("danger", 20_000, errorMessage(error), <ErrorDetails error={error} />);
  },
};

export function Toasts() {
  const shown = useStore(toasts);
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => lift(ref.current), [shown]);
  return (
    <div ref={ref} popover="manual" aria-live="polite" className={css.toasts}>
      {shown.map(({ id, tone, title, detail }) => {
        const Icon = TONE_ICONS[tone];
        return (
          <div key={id} className={css.toast} data-tone={tone} role={tone === "danger" ? "alert" : "status"}>
            <Icon />
            <div>
              <strong>{title}</strong>
              {detail && <div className={css.detail}>{detail}</div>}
            </div>
            <IconButton small icon={X} label={words.close} data-tip={undefined} onClick={() => dismiss(id)} />
          </div>
        );
      })}
    </div>
  );
}
