import { Bookmark } from "lucide-react";
import { useDocuments } from "../../api";
import { words } from "../../i18n";
import { DataTable, Dialog, Empty, QueryState } from "../../ui";
import { t as sqlTexts } from "../sql/messages";
import { parseBody, type Query, QUERY_KIND, readQuery } from "../sql/query";
import { t } from "./messages";

export function PickSaved({
  onPick,
  onClose,
}: {
  onPick: (title: string, query: Query) => void;
  onClose: () => void;
}) {
  const documents = useDocuments(QUERY_KIND);
  return (
    <Dialog title={t.pickSaved} description={t.pickSavedNote} onClose={onClose}>
      <QueryState
        compact
        query={documents}
        empty={
          <Empty compact icon={Bookmark} title={sqlTexts.noSaved}>
            {sqlTexts.noSavedNote}
          </Empty>
        }
      >
        {(all) => (
          <DataTable
            label={t.pickSaved}
            filter={sqlTexts.findSaved}
            rows={all.map(({ name, owner, body }) => ({ name, owner, query: readQuery(parseBody(body)) }))}
            columns={[
              { header: words.name, value: ({ name }) => name, grow: true },
              { header: t.showAs, value: ({ query }) => (query.chart ? t.chart : t.table) },
              { header: words.owner, value: ({ owner }) => owner },
            ]}
            onRowClick={({ name, query }) => onPick(name, query)}
          />
        )}
      </QueryState>
    </Dialog>
  );
}
