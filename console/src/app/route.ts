import {
  type AnyRoute,
  createRootRoute,
  createRoute,
  lazyRouteComponent,
  redirect,
} from "@tanstack/react-router";
import type { FunctionComponent } from "react";
import { awaitServer } from "../api";
import { Reloading } from "./Fallbacks";
import { Frame } from "./Frame";

export const rootRoute = createRootRoute({ component: Frame });

/**
 * The page at a path, whose code is fetched when it is first wanted. In a path, `$name` is a parameter,
 * `{-$name}` an optional one, and a last `$` the rest, as `_splat`.
 */
export function page<Name extends string>(
  path: string,
  load: () => Promise<Record<NoInfer<Name>, FunctionComponent>>,
  name: Name,
): AnyRoute {
  const component = lazyRouteComponent(async (): Promise<{ default: FunctionComponent }> => {
    try {
      return { default: (await load())[name] };
    } catch (error) {
      // A browser does not ask again for a module that it failed to fetch.
      if (await awaitServer()) return { default: Reloading };
      throw error;
    }
  });
  return createRoute({ getParentRoute: () => rootRoute, path, component });
}

/** Leads from one path to another, with the same parameters and query string. */
export function forward(path: string, to: string, params: Record<string, string> = {}): AnyRoute {
  return createRoute({
    getParentRoute: () => rootRoute,
    path,
    beforeLoad(from) {
      throw redirect({ to, params: { ...from.params, ...params }, search: true, replace: true });
    },
  });
}
