import { ApiError } from "./error";
import { request } from "./request";

/** Each takes one of the six connections that a browser opens to a server, for all its windows together. */
export const MOST_SESSIONS = 3;

export interface Session {
  id: string;
  close: () => void;
}

export const isSessionGone = (error: unknown) =>
  error instanceof ApiError &&
  error.kind === "not_found" &&
  error.message.startsWith("the session has ended");

const taken = new Set<number>();

/** Takes a place until `signal` is aborted. Locks count across windows, but only a secure origin has them. */
async function takePlace(signal: AbortSignal): Promise<boolean> {
  const freed = new Promise((resolve) => signal.addEventListener("abort", resolve));
  for (let place = 0; place < MOST_SESSIONS; place++) {
    if (taken.has(place)) continue;
    taken.add(place);
    const isOurs =
      !("locks" in navigator) ||
      (await new Promise<boolean>((resolve) => {
        const keep = (lock: Lock | null) => (resolve(lock !== null), lock && freed);
        void navigator.locks.request(`vatn.session.${place}`, { ifAvailable: true }, keep);
      }));
    if (isOurs) {
      void freed.then(() => taken.delete(place));
      return true;
    }
    taken.delete(place);
  }
  return false;
}

/** A new session, or none if the browser has its limit of them. */
export async function openSession(onEnd?: (session: Session) => void): Promise<Session | undefined> {
  const ending = new AbortController();
  if (!(await takePlace(ending.signal))) return undefined;
  try {
    const response = await request("/api/v1/sessions", { method: "POST", signal: ending.signal });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    const next = async () => (await reader?.read().catch(() => undefined))?.value;
    let first = "";
    while (!first.includes("\n")) first += (await next()) ?? (await Promise.reject(ApiError.offline()));
    const { session: id } = JSON.parse(first.slice(0, first.indexOf("\n"))) as { session: string };
    const session = { id, close: () => ending.abort() };
    void (async () => {
      while ((await next()) !== undefined);
      session.close();
      onEnd?.(session);
    })();
    return session;
  } catch (error) {
    ending.abort();
    throw error;
  }
}
