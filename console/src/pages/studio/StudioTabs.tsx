import { Tabs } from "../../ui";
import { t } from "./messages";

export function StudioTabs() {
  return (
    <Tabs
      tabs={[
        { label: t.canvases, to: "/studio", exact: true },
        { label: t.operators, to: "/studio/operators" },
      ]}
    />
  );
}
