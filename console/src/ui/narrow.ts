import { useSyncExternalStore } from "react";

function onResize(listener: () => void) {
  addEventListener("resize", listener);
  return () => removeEventListener("resize", listener);
}

/** Whether the window is less than so many pixels wide. */
export function useNarrowerThan(width: number): boolean {
  return useSyncExternalStore(onResize, () => innerWidth < width);
}
