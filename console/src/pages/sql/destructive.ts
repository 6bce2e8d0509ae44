import { type Statement, tokenize } from "../../editor/tokens";

/** Whether a statement drops something, or changes every row of a table. The user is asked before those. */
export function isDestructive({ verb, text }: Statement): boolean {
  if (verb !== "DELETE" && verb !== "UPDATE") return ["DROP", "TRUNCATE", "ERASE"].includes(verb);
  let depth = 0;
  return !tokenize(text).some((token) => {
    depth += token.text === "(" ? 1 : token.text === ")" ? -1 : 0;
    return depth === 0 && token.text.toUpperCase() === "WHERE";
  });
}
