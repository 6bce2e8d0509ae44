import { queryClient, splitName } from "../../api";
import { Split, useNarrowerThan, useParam } from "../../ui";
import { contentsQuery, useContents } from "./data";
import { type Entry, entryKey } from "./entries";
import { Explorer } from "./Explorer";
import { NamespacePage } from "./NamespacePage";
import { Overview } from "./Overview";
import { TablePage } from "./table/TablePage";
import { VolumePage } from "./volume/VolumePage";

// The listing is on its way while the page is first drawn.
void queryClient.prefetchQuery(contentsQuery);

/** What the address names. A link made from a system table's dotted name may have split a part in two. */
function useCurrent(): Entry | null {
  const [namespace, table, volume] = [useParam("namespace"), useParam("table"), useParam("volume")];
  const contents = useContents().data;
  if (!namespace) return null;
  const name = volume || table;
  const named: Entry = {
    type: volume ? "volume" : table ? "table" : "namespace",
    path: [...splitName(namespace), ...(name ? [name] : [])],
  };
  const dotted = entryKey(named).replaceAll("\n", ".");
  const isSame = (entry: Entry) => entryKey(entry).replaceAll("\n", ".") === dotted;
  return contents?.byKey.get(entryKey(named)) ?? contents?.all.find(isSame) ?? named;
}

export function CatalogPage() {
  const current = useCurrent();
  const key = current && entryKey(current);
  // The lists and the breadcrumbs lead everywhere that the tree does.
  const isCramped = useNarrowerThan(800) && current !== null;
  return (
    <Split id="catalog" initial={250} min={170}>
      {!isCramped && <Explorer current={current} />}
      {!current ? (
        <Overview />
      ) : current.type === "namespace" ? (
        <NamespacePage key={key} entry={current} />
      ) : current.type === "volume" ? (
        <VolumePage key={key} path={current.path} />
      ) : (
        <TablePage key={key} entry={current} />
      )}
    </Split>
  );
}
