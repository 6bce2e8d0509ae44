import { Link } from "@tanstack/react-router";
import { Plus, Puzzle, Trash2, Users } from "lucide-react";
import { DOCUMENTS, dropDocument, useAction, useLogin } from "../../../api";
import { words } from "../../../i18n";
import {
  Badge,
  confirm,
  DataTable,
  Empty,
  IconButton,
  Inline,
  LinkButton,
  Page,
  QueryState,
  type Target,
  Time,
  useSearchParam,
} from "../../../ui";
import { t } from "../messages";
import { TEMPLATE_KIND } from "../model/template";
import { StudioTabs } from "../StudioTabs";
import { TemplateDialog } from "./TemplateDialog";
import { type StoredTemplate, useTemplates } from "./useTemplates";

const NEW = "new";
const keyOf = ({ owner, name }: StoredTemplate) => `${owner}/${name}`;
const targetOf = (open: string): Target => ({ to: "/studio/operators", search: { open } });

export function TemplatesPage() {
  const { admin } = useLogin();
  const { query, data = [] } = useTemplates();
  const [open, setOpen] = useSearchParam("open");
  const opened = data.find((template) => keyOf(template) === open);
  const drop = useAction(
    ({ name, owner, is_own }: StoredTemplate) =>
      dropDocument(TEMPLATE_KIND, name, is_own ? undefined : owner),
    { outdates: DOCUMENTS },
  );
  const ask = async (template: StoredTemplate) => {
    if (
      await confirm({
        title: t.deleteOperator(template.name),
        message: t.deleteOperatorHint,
        action: words.delete,
      })
    )
      drop.mutate(template);
  };
  return (
    <Page
      title={t.studio}
      tabs={<StudioTabs />}
      actions={
        <LinkButton variant="primary" icon={Plus} {...targetOf(NEW)}>
          {t.newOperator}
        </LinkButton>
      }
    >
      <QueryState
        query={query}
        empty={
          <Empty icon={Puzzle} title={t.noOperators}>
            {t.noOperatorsHint}
          </Empty>
        }
      >
        {() => (
          <DataTable
            label={t.operators}
            rows={data}
            filter
            rowLink={(row) => targetOf(keyOf(row))}
            columns={[
              {
                header: words.name,
                value: (row) => row.name,
                cell: (row) => (
                  <Inline>
                    <Link {...targetOf(keyOf(row))}>{row.name}</Link>
                    {row.shared && (
                      <Badge tone="accent" icon={Users}>
                        {t.shared}
                      </Badge>
                    )}
                  </Inline>
                ),
              },
              { header: words.description, grow: true, value: (row) => row.description },
              {
                header: t.parameters,
                value: (row) => row.parameters.map(({ name }) => name).join(", "),
              },
              { header: words.owner, value: (row) => row.owner },
              {
                header: words.saved,
                value: (row) => row.updated_at,
                cell: (row) => <Time at={row.updated_at} />,
              },
              {
                header: words.actions,
                hideHeader: true,
                cell: (row) =>
                  (row.is_own || admin) && (
                    <IconButton
                      small
                      icon={Trash2}
                      label={t.deleteNamed(row.name)}
                      onClick={() => void ask(row)}
                    />
                  ),
              },
            ]}
          />
        )}
      </QueryState>
      {(open === NEW || opened) && (
        <TemplateDialog key={open} stored={opened} onClose={() => setOpen(null)} />
      )}
    </Page>
  );
}
