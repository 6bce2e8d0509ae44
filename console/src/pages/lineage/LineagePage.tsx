import { SearchX } from "lucide-react";
import { splitName } from "../../api";
import { Empty, Page, QueryState, useSearchParam } from "../../ui";
import { Explorer } from "./Explorer";
import { t } from "./messages";
import { Overview } from "./Overview";
import { type Lake, useLake } from "./queries";
import { TableFinder } from "./TableFinder";

/** The name as lineage has it, from that or from one as SQL spells it. */
function resolved({ network, relations }: Lake, asked: string): string | undefined {
  if (network.has(asked) || relations.has(asked)) return asked;
  const dotted = splitName(asked).join(".").toLowerCase();
  return [...relations.keys(), ...network.keys()].find((name) => name.toLowerCase() === dotted);
}

export function LineagePage() {
  const [asked] = useSearchParam("table");
  const query = useLake();
  const lake = query.data;
  if (!lake)
    return (
      <Page title={t.lineage}>
        <QueryState query={query}>{() => null}</QueryState>
      </Page>
    );
  if (!asked) return <Overview lake={lake} />;
  const root = resolved(lake, asked);
  if (root !== undefined) return <Explorer key={root} lake={lake} root={root} />;
  return (
    <Page title={asked} crumbs={[{ label: t.lineage, to: "/lineage" }]} actions={<TableFinder lake={lake} />}>
      <Empty icon={SearchX} title={t.unknown}>
        {t.unknownHint}
      </Empty>
    </Page>
  );
}
