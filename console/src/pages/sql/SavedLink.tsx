import { useNavigate } from "@tanstack/react-router";
import { SearchX } from "lucide-react";
import { useEffect } from "react";
import { useDocument } from "../../api";
import { Empty, Page, QueryState, Skeleton, useSearchParam } from "../../ui";
import { t } from "./messages";
import { QUERY_KIND } from "./query";
import { openSaved, tabTarget } from "./tabs";

/** The address of a saved query, which opens it in a tab and does not run it. */
export function SavedLink() {
  const [[name], [owner]] = [useSearchParam("name"), useSearchParam("owner")];
  const query = useDocument(QUERY_KIND, name || null, owner || undefined);
  const navigate = useNavigate();
  const found = query.isFetching ? undefined : query.data;
  useEffect(() => {
    if (found) void navigate({ ...tabTarget(openSaved(found), { side: "saved" }), replace: true });
  }, [found, navigate]);
  const missing = (
    <Empty icon={SearchX} title={t.noSuchQuery}>
      {t.noSuchDocument}
    </Empty>
  );
  return (
    <Page title={name || t.saved} crumbs={[{ label: t.title, to: "/sql" }]}>
      {name ? (
        <QueryState query={query} empty={missing}>
          {() => <Skeleton />}
        </QueryState>
      ) : (
        missing
      )}
    </Page>
  );
}
