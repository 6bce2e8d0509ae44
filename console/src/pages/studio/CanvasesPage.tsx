import { Link } from "@tanstack/react-router";
import { Plus, Trash2, Workflow, Users } from "lucide-react";
import { useMemo } from "react";
import {
  DOCUMENTS,
  dropDocument,
  type LakeDocument,
  readDraft,
  useAction,
  useDocuments,
  useLogin,
  useRows,
  writeDraft,
} from "../../api";
import { words } from "../../i18n";
import {
  Badge,
  Callout,
  confirm,
  DataTable,
  Empty,
  IconButton,
  Inline,
  LinkButton,
  Muted,
  Page,
  QueryState,
  Skeleton,
  StateBadge,
  TableLink,
  Time,
} from "../../ui";
import { canvasTarget, jobTarget } from "./address";
import { type Draft, draftKey } from "./canvas/useCanvas";
import { t } from "./messages";
import { CANVAS_KIND, parseCanvas } from "./model/canvas";
import { JOBS, type LiveJob, StandingBadge, standingOf } from "./standing";
import { StudioTabs } from "./StudioTabs";

const targetOf = ({ name, owner, is_own }: LakeDocument) => canvasTarget(name, is_own ? undefined : owner);

function Canvases({ documents }: { documents: LakeDocument[] }) {
  const { admin } = useLogin();
  const { data: jobs, isLoading } = useRows<LiveJob>(JOBS, [], { refetchInterval: 15_000 });
  const drop = useAction(
    async ({ name, owner, is_own }: LakeDocument) => {
      await dropDocument(CANVAS_KIND, name, is_own ? undefined : owner);
      writeDraft(draftKey(name, is_own ? undefined : owner), undefined);
    },
    { outdates: DOCUMENTS },
  );
  const rows = useMemo(
    () =>
      documents.map((document) => {
        const [read, job] = [
          parseCanvas(document.body),
          jobs?.find(({ name }) => name.toLowerCase() === document.name.toLowerCase()),
        ];
        const tables =
          read?.canvas.steps.flatMap((step) => (step.kind === "target" && step.settings.table) || []) ?? [];
        return {
          ...document,
          tables,
          job: read?.published ? job : undefined,
          standing: read && jobs && standingOf(read, job),
        };
      }),
    [documents, jobs],
  );
  const ask = async (document: LakeDocument) => {
    if (
      await confirm({
        title: t.deleteCanvas(document.name),
        message: t.deleteCanvasHint,
        action: words.delete,
      })
    )
      drop.mutate(document);
  };
  if (isLoading) return <Skeleton />;
  return (
    <DataTable
      label={t.canvases}
      rows={rows}
      filter
      rowLink={targetOf}
      columns={[
        {
          header: words.name,
          value: (row) => row.name,
          cell: (row) => (
            <Inline>
              <Link {...targetOf(row)}>{row.name}</Link>
              {row.shared && (
                <Badge tone="accent" icon={Users}>
                  {t.shared}
                </Badge>
              )}
            </Inline>
          ),
        },
        {
          header: words.state,
          value: (row) => row.standing && t.standings[row.standing],
          cell: (row) => row.standing && <StandingBadge standing={row.standing} />,
        },
        {
          header: t.writesTo,
          grow: true,
          value: (row) => row.tables.join(" "),
          cell: (row) => (
            <Inline gap={3}>
              {row.tables.map((table, place) => (
                <TableLink key={place} name={table} />
              ))}
            </Inline>
          ),
        },
        {
          header: t.schedule,
          value: (row) => row.job?.schedule,
          cell: ({ job }) => job?.schedule && <code>{job.schedule}</code>,
        },
        {
          header: t.lastRun,
          value: (row) => row.job?.last_ended_at,
          cell: ({ job }) =>
            job &&
            (job.last_state ? (
              <Inline>
                <StateBadge state={job.last_state} />
                <Link {...jobTarget(job.name)}>
                  <Time at={job.last_ended_at} />
                </Link>
              </Inline>
            ) : (
              <Muted>{t.never}</Muted>
            )),
        },
        { header: words.owner, value: (row) => row.owner },
        { header: words.saved, value: (row) => row.updated_at, cell: (row) => <Time at={row.updated_at} /> },
        {
          header: words.actions,
          hideHeader: true,
          cell: (row) =>
            (row.is_own || admin) && (
              <IconButton small icon={Trash2} label={t.deleteNamed(row.name)} onClick={() => void ask(row)} />
            ),
        },
      ]}
    />
  );
}

export function CanvasesPage() {
  const documents = useDocuments(CANVAS_KIND);
  const begun = readDraft<Draft>(draftKey(""))?.canvas.steps.length;
  return (
    <Page
      title={t.studio}
      tabs={<StudioTabs />}
      actions={
        <LinkButton variant="primary" icon={Plus} {...canvasTarget()}>
          {t.newCanvas}
        </LinkButton>
      }
    >
      {begun ? (
        <Callout
          title={t.begun(begun)}
          action={
            <LinkButton small {...canvasTarget()}>
              {t.goOn}
            </LinkButton>
          }
        />
      ) : null}
      <QueryState
        query={documents}
        empty={
          <Empty icon={Workflow} title={t.noCanvases}>
            {t.noCanvasesHint}
          </Empty>
        }
      >
        {(all) => <Canvases documents={all} />}
      </QueryState>
    </Page>
  );
}
