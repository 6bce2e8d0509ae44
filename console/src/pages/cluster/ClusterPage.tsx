import { Page, Tabs, useParam } from "../../ui";
import { Cache } from "./Cache";
import { Maintenance } from "./Maintenance";
import { t } from "./messages";
import { Queries } from "./Queries";
import { Scaling } from "./Scaling";
import { Workers } from "./Workers";

const QUERIES = { tab: "queries", label: t.queries, View: Queries };
const VIEWS = [
  QUERIES,
  { tab: "workers", label: t.workers, View: Workers },
  { tab: "cache", label: t.cache, View: Cache },
  { tab: "scaling", label: t.scaling, View: Scaling },
  { tab: "maintenance", label: t.maintenance, View: Maintenance },
];

export function ClusterPage() {
  const asked = useParam("tab");
  const view = VIEWS.find(({ tab }) => tab === asked) ?? QUERIES;
  const tabs = VIEWS.map(({ tab, label }) => ({
    label,
    to: "/cluster/{-$tab}",
    params: { tab },
    active: tab === view.tab,
  }));
  return (
    <Page title={t.title} tabs={<Tabs tabs={tabs} />}>
      <view.View />
    </Page>
  );
}
