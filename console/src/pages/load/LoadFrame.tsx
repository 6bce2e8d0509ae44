import type { ReactNode } from "react";
import { Page, Tabs } from "../../ui";
import { t } from "./messages";

/** The three ways to bring data in. */
export function LoadFrame({ children }: { children: ReactNode }) {
  const tabs = [
    { label: t.file, to: "/load", exact: true },
    { label: t.pipe, to: "/load/pipe" },
    { label: t.catalog, to: "/load/catalog" },
  ];
  return (
    <Page title={t.load} tabs={<Tabs tabs={tabs} />}>
      {children}
    </Page>
  );
}
