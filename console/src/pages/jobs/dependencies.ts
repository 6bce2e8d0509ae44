import type { Dependency } from "./data";

/** A job, all that it comes after and all that comes after it, at any distance. */
export function lineOf(job: string, dependencies: readonly Dependency[]): Set<string> {
  const links = dependencies.flatMap(({ job, kind, depends_on }) =>
    kind === "job" && depends_on !== null ? [{ parent: depends_on, child: job }] : [],
  );
  const walk = (from: "parent" | "child", to: "parent" | "child") => {
    const reached = new Set([job]);
    for (const name of reached) for (const link of links) if (link[from] === name) reached.add(link[to]);
    return reached;
  };
  return new Set([...walk("child", "parent"), ...walk("parent", "child")]);
}
