import { ApiError } from "../../api/error";
import { offsetOf } from "../../editor/tokens";
import type { Run, Step } from "./runs";

/**
 * Where in the editor a step's fault lies. The server's place counts if its excerpt is of this text, and not, say,
 * of a view's. Otherwise it is the statement's start.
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
  const before = source.slice(0, statement.from).split("\n");
  return {
    line: before.length,
    column: [...(before.at(-1) ?? "")].length + 1,
    offset: statement.from,
    isVague: true,
  };
}
