import { ApiError } from "./error";
import { createStore } from "./store";

/** False from a request that got no answer until the server answers again. */
export const online = createStore(true);

const PROBE_EVERY_MS = 2000;
let probing: Promise<boolean> | null = null;

async function probe(): Promise<boolean> {
  const answers = () =>
    fetch("/health", { cache: "no-store" }).then(
      (response) => response.ok,
      () => false,
    );
  while (!(await answers())) {
    online.set(false);
    await new Promise((resolve) => setTimeout(resolve, PROBE_EVERY_MS));
  }
  const wasAway = !online.get();
  probing = null;
  online.set(true);
  return wasAway;
}

/** Waits until the server answers, and tells whether it was away. */
export function awaitServer(): Promise<boolean> {
  return (probing ??= probe());
}

/** The error for a transfer that broke. Unless its signal broke it, the server is watched until it is back. */
export function brokenTransfer(signal?: AbortSignal | null): Error {
  if (signal?.aborted) return new DOMException("The request was cancelled", "AbortError");
  void awaitServer();
  return ApiError.offline();
}

/** `fetch`, which fails only with an `ApiError` or an abort. */
export async function reach(path: string, init: RequestInit = {}): Promise<Response> {
  try {
    return await fetch(path, init);
  } catch {
    throw brokenTransfer(init.signal);
  }
}

export async function succeeded(response: Response): Promise<Response> {
  if (response.ok) return response;
  throw ApiError.parse(await response.text().catch(() => ""), response.status);
}
