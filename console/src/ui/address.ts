import { useNavigate, useParams, useSearch } from "@tanstack/react-router";
import { useCallback } from "react";
import { namespaceParam } from "../api";

/** Where a link leads. Names go in `params` or `search`, which encode them. */
export interface Target {
  to: string;
  params?: Record<string, string | undefined>;
  search?: Record<string, string | undefined>;
}

/** The page of the table or view with these parts. */
export function tableTarget(parts: readonly string[], tab = "schema"): Target {
  const namespace = namespaceParam(parts.slice(0, -1));
  return { to: "/catalog/$namespace/$table/$tab", params: { namespace, table: parts.at(-1), tab } };
}

export function namespaceTarget(levels: readonly string[]): Target {
  return { to: "/catalog/$namespace", params: { namespace: namespaceParam(levels) } };
}

/** A new tab of the editor with this text, which is not run. */
export function editorTarget(sql: string): Target {
  return { to: "/sql", search: { sql } };
}

/** A `$name` of the page's path, or "" if it has none. */
export function useParam(name: string): string {
  return (useParams({ strict: false }) as Record<string, string | undefined>)[name] ?? "";
}

/** `useState` in the address's query string. At `initial` it is left out. Setting it adds no history unless `push`. */
export function useSearchParam(name: string, initial = "", { push = false } = {}) {
  const value = (useSearch({ strict: false }) as Record<string, string | undefined>)[name] ?? initial;
  const navigate = useNavigate();
  const set = useCallback(
    (next: string | null) => {
      const search = (last: object) => ({
        ...last,
        [name]: next === null || next === initial ? undefined : next,
      });
      void navigate({ to: ".", search, replace: !push, resetScroll: false });
    },
    [navigate, name, initial, push],
  );
  return [value, set] as const;
}
