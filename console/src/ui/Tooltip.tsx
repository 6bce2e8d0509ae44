import { flip, offset, shift, useFloating } from "@floating-ui/react";
import { useEffect, useLayoutEffect, useState } from "react";
import css from "./Floating.module.css";
import { lift } from "./topLayer";

const DELAY_MS = 350;
const LONGEST = 600;

function tipAt(target: EventTarget | null) {
  const anchor = target instanceof Element ? target.closest("[data-tip], [data-tip-cut]") : null;
  if (!anchor) return null;
  const text =
    anchor.getAttribute("data-tip") ?? (anchor.scrollWidth > anchor.clientWidth && anchor.textContent);
  return text ? { anchor, text: text.length > LONGEST ? `${text.slice(0, LONGEST)}…` : text } : null;
}

/**
 * The page's one tooltip. Any element gets it by `data-tip="text"`, or by `data-tip-cut` for its own text
 * when that does not fit.
 */
export function Tooltips() {
  const [tip, setTip] = useState<ReturnType<typeof tipAt>>(null);
  const { refs, floatingStyles } = useFloating({
    strategy: "fixed",
    // Above an item of a list, it would hide the one before.
    placement: tip?.anchor.closest("[data-tips-beside]") ? "right" : "top",
    elements: { reference: tip?.anchor },
    middleware: [offset(6), flip(), shift({ padding: 8 })],
  });
  useLayoutEffect(() => lift(refs.floating.current), [refs, tip]);
  useEffect(() => {
    let timer: number | undefined;
    const hide = () => {
      clearTimeout(timer);
      setTip(null);
    };
    const show = ({ target, type }: Event) => {
      hide();
      if (type === "focusin" && !(target as Element).matches(":focus-visible")) return;
      timer = window.setTimeout(() => setTip((target as Node).isConnected ? tipAt(target) : null), DELAY_MS);
    };
    const listening = new AbortController();
    const options = { capture: true, signal: listening.signal };
    for (const type of ["pointerover", "focusin"]) document.addEventListener(type, show, options);
    for (const type of ["pointerout", "pointerdown", "focusout", "keydown", "scroll"])
      document.addEventListener(type, hide, options);
    return () => {
      hide();
      listening.abort();
    };
  }, []);
  return (
    tip && (
      <div
        ref={refs.setFloating}
        popover="manual"
        role="tooltip"
        className={css.tooltip}
        style={floatingStyles}
      >
        {tip.text}
      </div>
    )
  );
}
