import { ApiError } from "../../api/error";
import { splitName } from "../../api/names";
import { offsetOf, tokenize, unquoted } from "../../editor/tokens";
import type { Run, Step } from "./runs";

/**
 * Where in the editor a step's fault lies. The server's place counts if its excerpt is of this text, and not, say,
 * of a view's. Otherwise it is the name that was not found, or the statement's start.
 */
export function placeOf(
  { source }: Pick<Run, "source">,
  { statement, bound, error }: Pick<Step, "statement" | "bound" | "error">,
) {
  const { line, column, excerpt } =
    error instanceof ApiError ? error : { line: null, column: null, excerpt: null };
  const offset = line && column ? offsetOf(source, line, column) : undefined;
  const shown = /^.*?: …?(.*)/.exec(excerpt ?? "")?.[1]?.replace(/'\*+'?.*/, "") ?? "";
  const plain = (text: string) => text.replace(/[\s\p{Cc}]+/gu, " ").trim();
  if (
    offset !== undefined &&
    offset >= statement.from &&
    offset <= statement.to &&
    plain(bound.sql).includes(plain(shown))
  ) {
    return { line, column, offset };
  }
  const missing = splitName(/^there is no \w+ (.+)$/.exec(error?.message ?? "")?.[1] ?? "")
    .at(-1)
    ?.toLowerCase();
  const named = tokenize(statement.text).filter(
    (token) => /word|name/.test(token.kind) && unquoted(token).toLowerCase() === missing,
  );
  // A table's name can also stand before its columns, but then a dot follows it.
  const token = named.find(({ to }) => statement.text[to] !== ".") ?? named[0];
  const at = statement.from + (token?.from ?? 0);
  const before = source.slice(0, at).split("\n");
  return { line: before.length, column: [...(before.at(-1) ?? "")].length + 1, offset: at, isVague: !token };
}
