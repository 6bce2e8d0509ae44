/**
 * The sessions that tabs hold on the server.
 *
 * Each takes one of the six connections that a browser opens to a server, for all its windows together. So a
 * tab holds one only while it has something to keep, and its namespace goes with each request instead.
 */
import { ApiError, createStore, request } from "../../api";

export const MOST_SESSIONS = 3;

export interface Session {
  id: string;
  close: () => void;
}

export interface Held {
  /** Missing once it has ended without being asked to. The tab then runs nothing until its user has been told. */
  session?: Session;
  inTransaction: boolean;
  /** Settings or temporary objects. */
  hasState: boolean;
}

const KEY = "vatn.sql.sessions";

/** A reload ends every session, and leaves a note of what each had held. */
export const held = createStore(
  JSON.parse(sessionStorage.getItem(KEY) ?? "{}") as Record<string, Held | undefined>,
);

export function hold(tab: string, next: Held | undefined): void {
  held.set({ ...held.get(), [tab]: next });
  sessionStorage.setItem(
    KEY,
    JSON.stringify(held.get(), (key, value: unknown) => (key === "session" ? undefined : value)),
  );
}

export function release(tab: string): void {
  const session = held.get()[tab]?.session;
  hold(tab, undefined);
  session?.close();
}

/** Notes that a session has ended on the server. */
export function lose(session: Session): void {
  for (const [tab, own] of Object.entries(held.get())) {
    if (own?.session === session) hold(tab, { ...own, session: undefined });
  }
  session.close();
}

export const isSessionGone = (error: unknown) =>
  error instanceof ApiError &&
  error.kind === "not_found" &&
  error.message.startsWith("the session has ended");

window.addEventListener("beforeunload", (event) => {
  if (Object.values(held.get()).some((own) => own?.session && own.inTransaction)) event.preventDefault();
});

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
export async function openSession(): Promise<Session | undefined> {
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
      lose(session);
    })();
    return session;
  } catch (error) {
    ending.abort();
    throw error;
  }
}
