import { type Dispatch, type SetStateAction, useCallback, useEffect, useRef } from "react";
import { login } from "./login";
import { createStore, type Store, useStore } from "./store";

/** True once the browser has refused to keep a draft, which then lives only as long as the page. */
export const draftsAtRisk = createStore(false);

const stores = new Map<string, Store<unknown>>();

function stored(slot: string): unknown {
  try {
    const text = localStorage.getItem(slot);
    return text === null ? undefined : JSON.parse(text);
  } catch {
    return undefined;
  }
}

const slotOf = (key: string) => `vatn.draft.${JSON.stringify(login.get()?.user)}.${key}`;

function storeOf(key: string): Store<unknown> {
  const slot = slotOf(key);
  const store = stores.get(slot) ?? createStore(stored(slot));
  stores.set(slot, store);
  return store;
}

// Tabs share drafts, so that none overwrites another's work with an older copy.
if (typeof window !== "undefined") {
  window.addEventListener("storage", ({ key }) => key !== null && stores.get(key)?.set(stored(key)));
}

export function readDraft<T>(key: string): T | undefined {
  return storeOf(key).get() as T | undefined;
}

/** Keeps a JSON value for this user in this browser. Undefined removes it. */
export function writeDraft(key: string, value: unknown): void {
  storeOf(key).set(value);
  try {
    if (value === undefined) localStorage.removeItem(slotOf(key));
    else localStorage.setItem(slotOf(key), JSON.stringify(value));
  } catch {
    draftsAtRisk.set(true);
  }
}

/**
 * `useState` that outlives the page: the value, its setter, and a function that discards the draft.
 * While there is no draft, the value is `initial`. Keep no secret in one.
 */
export function useDraft<T>(key: string, initial: T): [T, Dispatch<SetStateAction<T>>, () => void] {
  const draft = useStore(storeOf(key)) as T | undefined;
  const fallback = useRef(initial);
  useEffect(() => {
    fallback.current = initial;
  });
  const set = useCallback(
    (next: SetStateAction<T>) => {
      const last = readDraft<T>(key);
      writeDraft(key, next instanceof Function ? next(last === undefined ? fallback.current : last) : next);
    },
    [key],
  );
  const discard = useCallback(() => writeDraft(key, undefined), [key]);
  return [draft === undefined ? initial : draft, set, discard];
}
