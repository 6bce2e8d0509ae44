import {
  type AnyRoute,
  createRootRoute,
  createRoute,
  lazyRouteComponent,
  redirect,
} from "@tanstack/react-router";
import type { FunctionComponent } from "react";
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
  const component = lazyRouteComponent(async () => ({ default: (await load())[name] }));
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
