import { joinName, useRows } from "../../api";
import { useDebounced } from "../../ui";

/** The first tables and views whose names hold the text, each with its name as SQL spells it. */
export function useTables(text: string, most: number) {
  const wanted = useDebounced(text.trim().replaceAll("`", ""));
  const { data } = useRows<{ path: string[] }>(
    `SELECT path FROM system.contents WHERE type NOT IN ('namespace', 'volume')
     AND contains(lower(concat(namespace, '.', name)), lower($1)) ORDER BY namespace, name LIMIT ${most}`,
    [wanted],
    { keepPrevious: true },
  );
  return data?.map(({ path }) => ({ path, name: joinName(path) }));
}
