import { useReactFlow, type Viewport } from "@xyflow/react";
import { type RefObject, useLayoutEffect, useRef } from "react";
import type { Layout } from "./layout";

const MARGIN = 32;
/** Below it text cannot be read, so a part is shown in place of the whole. */
export const LEAST_ZOOM = 0.6;

function fitted(layout: Layout, width: number, height: number, least: number, focus?: string): Viewport {
  const whole = Math.min(1, (width - 2 * MARGIN) / layout.width, (height - 2 * MARGIN) / layout.height);
  // A graph that nearly fits is better whole than with one edge cut off.
  const zoom = Math.max(whole >= least * 0.85 ? whole : least, 0.1);
  const box = layout.boxes.get(focus ?? "") ?? { x: 0, y: 0, width: 0, height: 0 };
  const shift = (room: number, extent: number, centre: number) => {
    const spare = room - extent * zoom;
    return spare >= MARGIN ? spare / 2 : Math.min(MARGIN, Math.max(spare - MARGIN, room / 2 - centre * zoom));
  };
  return {
    x: shift(width, layout.width, box.x + box.width / 2),
    y: shift(height, layout.height, box.y + box.height / 2),
    zoom,
  };
}

/** Keeps a graph fitted to its frame until the user moves it. From then on, the node last clicked stays in its place. */
export function useCamera(
  frame: RefObject<HTMLElement | null>,
  layout: Layout,
  fitKey: string,
  focus: string | undefined,
  leastZoom: number,
) {
  const { viewportInitialized, getViewport, setViewport } = useReactFlow();
  const state = useRef({ layout, fitKey, focus, isFree: false, held: undefined as string | undefined });
  useLayoutEffect(() => {
    state.current.focus = focus;
  });
  useLayoutEffect(() => {
    const [element, last] = [frame.current, state.current];
    if (!element || !viewportInitialized) return;
    if (last.fitKey !== fitKey) Object.assign(last, { fitKey, isFree: false, held: undefined });
    const held = last.held ?? last.focus ?? "";
    const [before, after] = [last.layout.boxes.get(held), layout.boxes.get(held)];
    last.layout = layout;
    if (last.isFree && before && after) {
      const { x, y, zoom } = getViewport();
      void setViewport({ x: x + (before.x - after.x) * zoom, y: y + (before.y - after.y) * zoom, zoom });
    }
    const fit = () => {
      if (last.isFree || layout.width === 0 || element.clientWidth === 0) return;
      void setViewport(
        fitted(layout, element.clientWidth, element.clientHeight, leastZoom, last.held ?? last.focus),
      );
    };
    fit();
    const observer = new ResizeObserver(fit);
    observer.observe(element);
    return () => observer.disconnect();
  }, [frame, layout, fitKey, leastZoom, viewportInitialized, getViewport, setViewport]);
  return {
    hold: (id?: string) => void (state.current.held = id ?? state.current.held),
    release: () => void (state.current.isFree = true),
  };
}
