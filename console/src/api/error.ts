import { messages } from "../i18n";

const t = messages(
  {
    offline: "the server cannot be reached",
    offlineHint: "if this was a change, it may or may not have been made",
    status: (status: number) => `the server answered with status ${status}`,
  },
  {
    offline: "无法连接到服务器",
    offlineHint: "如果这是一次更改，它可能已生效，也可能未生效",
    status: (status) => `服务器返回了状态码 ${status}`,
  },
);

/** The server's kinds, and `offline` for a request that got no whole answer. */
export type ErrorKind =
  | "syntax"
  | "invalid"
  | "data"
  | "unsupported"
  | "limit"
  | "unauthenticated"
  | "denied"
  | "not_found"
  | "already_exists"
  | "conflict"
  | "busy"
  | "cancelled"
  | "internal"
  | "corrupt"
  | "commit_unknown"
  | "unavailable"
  | "offline";

interface Described {
  kind: ErrorKind;
  message: string;
  causes?: string[];
  excerpt?: string | null;
  hint?: string | null;
  line?: number | null;
  column?: number | null;
}

export class ApiError extends Error {
  readonly kind: ErrorKind;
  readonly causes: string[];
  readonly excerpt: string | null;
  readonly hint: string | null;
  /** Where in the SQL the fault lies, counted from 1. */
  readonly line: number | null;
  readonly column: number | null;

  constructor(described: Described) {
    super(described.message);
    this.name = "ApiError";
    this.kind = described.kind;
    this.causes = described.causes ?? [];
    this.excerpt = described.excerpt ?? null;
    this.hint = described.hint ?? null;
    this.line = described.line ?? null;
    this.column = described.column ?? null;
  }

  static offline(): ApiError {
    return new ApiError({ kind: "offline", message: t.offline, hint: t.offlineHint });
  }

  /** Reads an error's body, which a proxy may have written in place of the server. */
  static parse(body: string, status: number): ApiError {
    try {
      const { error } = JSON.parse(body) as { error: Described };
      if (typeof error.message === "string") return new ApiError(error);
    } catch {
      // The status is all there is to tell.
    }
    return new ApiError({ kind: status >= 502 ? "unavailable" : "internal", message: t.status(status) });
  }
}

export function isKind(error: unknown, ...kinds: ErrorKind[]): error is ApiError {
  return error instanceof ApiError && kinds.includes(error.kind);
}

/** Whether the request ended because its own signal was aborted. */
export function isAbort(error: unknown): boolean {
  return error instanceof DOMException && error.name === "AbortError";
}
