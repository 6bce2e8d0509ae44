/**
 * The sessions that tabs hold on the server. A browser has room for few, so a tab holds one only while it has
 * something to keep, and its namespace goes with each request instead.
 */
import { createStore, type Session } from "../../api";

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

window.addEventListener("beforeunload", (event) => {
  if (Object.values(held.get()).some((own) => own?.session && own.inTransaction)) event.preventDefault();
});
