import { type AnyRoute, createRouter } from "@tanstack/react-router";
import { Crashed, Loading, NotFound } from "./Fallbacks";
import { rootRoute } from "./route";

const areas = import.meta.glob<AnyRoute[]>("../pages/*/routes.{ts,tsx}", { eager: true, import: "routes" });

export const router = createRouter({
  routeTree: rootRoute.addChildren(Object.values(areas).flat()),
  defaultPreload: "intent",
  defaultPendingMs: 200,
  defaultPendingMinMs: 0,
  defaultPendingComponent: Loading,
  defaultErrorComponent: Crashed,
  defaultNotFoundComponent: NotFound,
  // The default reads values as JSON, which would turn a column named 1e3 into a number.
  parseSearch: (text) => Object.fromEntries(new URLSearchParams(text)),
  stringifySearch(search) {
    const text = new URLSearchParams(Object.entries(search).filter(([, value]) => value != null)).toString();
    return text && `?${text}`;
  },
});
