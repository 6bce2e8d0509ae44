import { ApiError } from "./error";
import { createStore } from "./store";

/** False from a request that got no answer until the server answers again. */
export const online = createStore(true);

const PROBE_EVERY_MS = 2000;
let probing = false;

async function probe(): Promise<void> {
  if (probing) return;
  probing = true;
  const answers = () =>
    fetch("/health", { cache: "no-store" }).then(
      (response) => response.ok,
      () => false,
    );
  while (!(await answers())) {
    online.set(false);
    await new Promise((resolve) => setTimeout(resolve, PROBE_EVERY_MS));
  }
  online.set(true);
  probing = false;
}

/** The error for a transfer that broke. Unless its signal broke it, the server is watched until it is back. */
export function brokenTransfer(signal?: AbortSignal | null): Error {
  if (signal?.aborted) return new DOMException("The request was cancelled", "AbortError");
  void probe();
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
