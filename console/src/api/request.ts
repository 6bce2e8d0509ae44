import { brokenTransfer, reach, succeeded } from "./connection";
import { login, renewed } from "./login";

/** A request that was refused for its sign-in did nothing, so it is sent again once the user is back. */
async function signed(send: (csrf: string) => Promise<Response>): Promise<Response> {
  for (;;) {
    const csrf = login.get()?.csrf ?? "";
    const response = await send(csrf);
    if (response.status !== 401 || !(await renewed(csrf))) return succeeded(response);
  }
}

export interface RequestOptions extends Omit<RequestInit, "headers"> {
  headers?: Record<string, string>;
  /** The body, to be sent as JSON. */
  json?: unknown;
}

/** `fetch` as the signed-in user. A status other than 2xx is thrown as an `ApiError`. */
export function request(path: string, { json, headers, ...init }: RequestOptions = {}): Promise<Response> {
  const body = json === undefined ? {} : { method: "POST", body: JSON.stringify(json) };
  const type: Record<string, string> = json === undefined ? {} : { "Content-Type": "application/json" };
  return signed((csrf) =>
    reach(path, { ...body, ...init, headers: { ...type, ...headers, "Vatn-Csrf": csrf } }),
  );
}

export async function requestJson<T>(path: string, options: RequestOptions = {}): Promise<T> {
  const response = await request(path, options);
  const text = await response.text().catch(() => Promise.reject(brokenTransfer(options.signal)));
  return JSON.parse(text) as T;
}

export interface UploadOptions {
  method?: "POST" | "PUT";
  signal?: AbortSignal;
  /** Told the fraction that has been sent, from 0 to 1. */
  onProgress?: (fraction: number) => void;
}

/** Sends a file or a form, and gives the JSON answer. */
export async function upload<T>(
  path: string,
  body: Blob | FormData,
  options: UploadOptions = {},
): Promise<T> {
  const { method = "POST", signal, onProgress } = options;
  // Only XMLHttpRequest reports how much of a body has left.
  const send = (csrf: string) =>
    new Promise<Response>((resolve, reject) => {
      if (signal?.aborted) return reject(brokenTransfer(signal));
      const xhr = new XMLHttpRequest();
      xhr.open(method, path);
      xhr.setRequestHeader("Vatn-Csrf", csrf);
      xhr.upload.onprogress = ({ loaded, total }) => onProgress?.(total ? loaded / total : 0);
      xhr.onload = () => resolve(new Response(xhr.responseText || null, { status: xhr.status }));
      xhr.onerror = xhr.onabort = () => reject(brokenTransfer(signal));
      signal?.addEventListener("abort", () => xhr.abort(), { once: true });
      xhr.send(body);
    });
  return (await (await signed(send)).json()) as T;
}

/** Hands a file to the browser's downloads. */
export function saveBlob(blob: Blob, name: string): void {
  const link = document.createElement("a");
  // Without its type, a blob that is opened in a tab cannot run as a page of this origin.
  link.href = URL.createObjectURL(blob.slice(0, blob.size, "application/octet-stream"));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export async function download(path: string, name: string, options?: RequestOptions): Promise<void> {
  const response = await request(path, options);
  saveBlob(await response.blob().catch(() => Promise.reject(brokenTransfer(options?.signal))), name);
}
