import { Link, useNavigate } from "@tanstack/react-router";
import { ChartColumn, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { saveDocument, useDocuments, useLogin } from "../../api";
import { words } from "../../i18n";
import { Button, DataTable, Empty, Menu, Muted, Page, QueryState, Time } from "../../ui";
import { t as sqlTexts } from "../sql/messages";
import { askAndDelete, NameDialog, type Naming } from "../sql/saving";
import { t } from "./messages";
import { EMPTY_REPORT, readReport, REPORT_KIND, reportBody, reportTarget } from "./report";
import { Visibility } from "./Visibility";

export function ReportsPage() {
  const query = useDocuments(REPORT_KIND);
  const { user, admin } = useLogin();
  const navigate = useNavigate();
  const [isNaming, setNaming] = useState(false);

  async function create({ name, shared }: Naming) {
    await saveDocument({ kind: REPORT_KIND, name, shared, body: reportBody(EMPTY_REPORT), version: 0 });
    await navigate(reportTarget({ owner: user, name }, "edit"));
    return true;
  }

  const button = (
    <Button variant="primary" icon={Plus} onClick={() => setNaming(true)}>
      {t.newReport}
    </Button>
  );
  return (
    <Page title={t.title} actions={query.data?.length !== 0 && button}>
      <QueryState
        query={query}
        empty={
          <Empty icon={ChartColumn} title={t.none} action={button}>
            {t.noneNote}
          </Empty>
        }
      >
        {(documents) => (
          <DataTable
            label={t.title}
            filter={t.find}
            rows={documents.map((document) => ({ ...document, report: readReport(document.body) }))}
            rowLink={(row) => reportTarget(row)}
            columns={[
              {
                header: words.name,
                value: ({ name }) => name,
                cell: (row) => <Link {...reportTarget(row)}>{row.name}</Link>,
              },
              {
                header: words.description,
                grow: true,
                value: ({ report }) => report.description,
                cell: ({ report }) => <Muted>{report.description}</Muted>,
              },
              { header: t.tiles, align: "right", value: ({ report }) => report.tiles.length },
              {
                header: t.visibility,
                value: ({ shared }) => shared,
                cell: ({ shared }) => <Visibility shared={shared} />,
              },
              { header: words.owner, value: ({ owner }) => owner },
              {
                header: t.changed,
                value: ({ updated_at }) => updated_at,
                cell: ({ updated_at }) => <Time at={updated_at} />,
              },
              {
                header: words.actions,
                hideHeader: true,
                width: 52,
                cell: (row) =>
                  (row.is_own || admin) && (
                    <Menu
                      small
                      label={sqlTexts.actionsFor(row.name)}
                      items={[
                        {
                          label: words.delete,
                          icon: Trash2,
                          danger: true,
                          onSelect: () => void askAndDelete(row),
                        },
                      ]}
                    />
                  ),
              },
            ]}
          />
        )}
      </QueryState>
      {isNaming && (
        <NameDialog
          title={t.newReport}
          submitLabel={words.create}
          initial={{ name: "", shared: false }}
          onSubmit={create}
          onClose={() => setNaming(false)}
        />
      )}
    </Page>
  );
}
