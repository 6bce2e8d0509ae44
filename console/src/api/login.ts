import { reach, succeeded } from "./connection";
import { createStore, useStore } from "./store";

export interface Login {
  user: string;
  admin: boolean;
  csrf: string;
}

export type Credential = { user: string; password: string } | { token: string };

const PATH = "/api/v1/login";

/** Who the page belongs to. It stays when the sign-in expires, and so does the page. */
export const login = createStore<Login | null>(null);
export const expired = createStore(false);

/** The signed-in user. Pages are only shown when there is one. */
export function useLogin(): Login {
  const current = useStore(login);
  if (!current) throw new Error("nobody is signed in");
  return current;
}

async function ask(init?: RequestInit): Promise<Login | null> {
  const response = await succeeded(await reach(PATH, { cache: "no-store", ...init }));
  const answer = (await response.json()) as Login | { user: null };
  return answer.user === null ? null : answer;
}

function adopt(next: Login | null): void {
  const last = login.get();
  // One user's waiting requests and cached rows must not pass to another.
  if (last && last.user !== next?.user) return location.reload();
  login.set(next);
  expired.set(false);
}

/** Takes up the sign-in that the browser's cookie holds, if it holds one. */
export async function resumeLogin(): Promise<void> {
  adopt(await ask());
}

function adoptIfOwn(current: Login | null): void {
  if (current && current.user === login.get()?.user) adopt(current);
}

/** The same, if it is this page's user who has signed in again in another tab. */
export async function shareLogin(): Promise<void> {
  adoptIfOwn(await ask());
}

export async function signIn(credential: Credential): Promise<void> {
  const headers = { "Content-Type": "application/json" };
  adopt(await ask({ method: "POST", headers, body: JSON.stringify(credential) }));
}

export async function signOut(): Promise<void> {
  await ask({ method: "DELETE" });
  location.assign("/");
}

/**
 * After a 401 for `csrf`: waits until the same user is signed in again, here or in another tab.
 * False if the sign-in is sound, so that the refusal had another cause.
 */
export async function renewed(csrf: string): Promise<boolean> {
  const current = await ask();
  if (current?.csrf === csrf) return false;
  adoptIfOwn(current);
  if (login.get()?.csrf !== csrf) return true;
  expired.set(true);
  return new Promise((resolve) => {
    const stop = expired.subscribe(() => {
      stop();
      resolve(true);
    });
  });
}
