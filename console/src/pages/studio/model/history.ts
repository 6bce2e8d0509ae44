const MOST_UNDONE = 200;
/** Changes to one thing that follow each other this closely, as typing does, are undone together. */
const BURST_MS = 1000;

/** What lies before and after the present value, which its owner keeps. */
export interface History<T> {
  past: T[];
  future: T[];
  burst?: { topic: string; at: number };
}

/** Notes that `present` is about to be replaced. */
export function remember<T>(
  { past, burst }: History<T>,
  present: T,
  now: number,
  topic?: string,
): History<T> {
  const goesOn = burst !== undefined && burst.topic === topic && now - burst.at < BURST_MS;
  return {
    past: goesOn ? past : [...past.slice(1 - MOST_UNDONE), present],
    future: [],
    burst: topic === undefined ? undefined : { topic, at: now },
  };
}

export function undo<T>({ past, future }: History<T>, present: T): [History<T>, T] | undefined {
  const value = past.at(-1);
  return value === undefined ? undefined : [{ past: past.slice(0, -1), future: [present, ...future] }, value];
}

export function redo<T>(
  { past, future: [value, ...future] }: History<T>,
  present: T,
): [History<T>, T] | undefined {
  return value === undefined ? undefined : [{ past: [...past, present], future }, value];
}
