import type { Target } from "../../ui";

/** A saved canvas, by default the user's own, or with no name a new one. */
export function canvasTarget(name?: string, owner?: string): Target {
  return { to: "/studio/canvas/{-$name}", params: { name }, search: { owner } };
}

export const jobTarget = (job: string): Target => ({ to: "/jobs/$job", params: { job } });
