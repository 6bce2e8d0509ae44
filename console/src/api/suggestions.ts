import { useMemo } from "react";
import { joinName, splitName } from "./names";
import { useRows } from "./queries";

export interface DescribedColumn {
  col_name: string;
  data_type: string;
}

/** The columns of a table, named as SQL spells it or as a user has typed it. With "", it waits. */
export function useTableColumns(table: string) {
  const parts = splitName(table.trim());
  return useRows<DescribedColumn>(parts.every(Boolean) ? `DESCRIBE TABLE ${joinName(parts)}` : null);
}

/** The objects of a type that the user can see, as SQL spells them, for a form to suggest. */
export function useObjectNames(type: string | null, { owned = false } = {}): string[] {
  const { data } = useRows<{ object_name: string }>(
    type &&
      "SELECT object_name FROM system.objects WHERE object_type = $1 AND (is_owned OR NOT $2) ORDER BY 1",
    [type, owned],
  );
  return useMemo(() => data?.map((row) => row.object_name) ?? [], [data]);
}
