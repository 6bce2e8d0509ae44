import { Check, Hand, X } from "lucide-react";
import { useState } from "react";
import { useLogin, useOwned } from "../../api";
import { formatDateTime, formatDuration, words } from "../../i18n";
import {
  Button,
  Card,
  type Column,
  DataTable,
  Drawer,
  Empty,
  Facts,
  Field,
  Inline,
  QueryState,
  Select,
  StateBadge,
  stateLabel,
  StatementDialog,
  Textarea,
  Time,
  useForm,
  useSearchParam,
  useStatement,
} from "../../ui";
import { type AccessRequest, useRequests } from "./data";
import { t } from "./messages";
import { dayOptions, PrincipalLink, TypedObject } from "./parts";
import { REQUEST_DAYS } from "./RequestAccess";
import { answerSql } from "./statements";

const objectOf = (request: AccessRequest) => ({ type: request.object_type, name: request.object_name });

function RequestFacts({ request }: { request: AccessRequest }) {
  const { answered_by, answered_at, expires_at } = request;
  return (
    <Facts
      items={[
        [t.requester, request.requester],
        [t.object, <TypedObject {...objectOf(request)} />],
        [t.privileges, <code>{request.privileges}</code>],
        [t.duration, formatDuration(request.seconds * 1000)],
        [t.reason, request.reason],
        [t.asked, formatDateTime(request.requested_at)],
        [t.answeredBy, answered_by && `${answered_by}, ${formatDateTime(answered_at)}`],
        [t.note, request.answer],
        [t.expires, request.state === "approved" && formatDateTime(expires_at)],
      ]}
    />
  );
}

interface Answering {
  request: AccessRequest;
  approves: boolean;
}

function AnswerDialog({ request, approves, onClose }: Answering & { onClose: () => void }) {
  const form = useForm(`answer.${request.id}`, { days: "", reason: "" });
  return (
    <StatementDialog
      title={(approves ? t.approveTitle : t.denyTitle)(request.requester)}
      submitLabel={approves ? t.approve : t.deny}
      danger={!approves}
      sql={answerSql(request.id, approves, form.values)}
      done={approves ? t.approved : t.denied}
      form={form}
      onClose={onClose}
    >
      <RequestFacts request={request} />
      {approves && (
        <Field label={t.grantFor}>
          <Select {...form.bind("days")} placeholder={t.asAsked} options={dayOptions(REQUEST_DAYS)} />
        </Field>
      )}
      <Field label={t.noteFor(request.requester)}>
        <Textarea {...form.bind("reason")} rows={2} maxLength={1000} />
      </Field>
    </StatementDialog>
  );
}

const WHAT: Column<AccessRequest>[] = [
  {
    header: t.requester,
    value: (row) => row.requester,
    cell: (row) => <PrincipalLink name={row.requester} />,
  },
  { header: t.object, value: (row) => row.object_name, cell: (row) => <TypedObject {...objectOf(row)} /> },
  { header: t.privileges, value: (row) => row.privileges, cell: (row) => <code>{row.privileges}</code> },
  { header: t.reason, value: (row) => row.reason, grow: true },
  { header: t.asked, value: (row) => row.requested_at, cell: (row) => <Time at={row.requested_at} /> },
];

/** The requests that have no answer yet, each with what the user can do about it. */
export function PendingRequests({ requests }: { requests: AccessRequest[] }) {
  const [{ user }, owns, { run }] = [useLogin(), useOwned(), useStatement()];
  const [answering, setAnswering] = useState<Answering>();
  const actions = (request: AccessRequest) => (
    <Inline style={{ justifyContent: "flex-end" }}>
      {request.requester === user && (
        <Button small onClick={() => run({ sql: `WITHDRAW REQUEST ${request.id}`, done: t.withdrawn })}>
          {t.withdraw}
        </Button>
      )}
      {owns(objectOf(request)) && (
        <>
          <Button small icon={X} onClick={() => setAnswering({ request, approves: false })}>
            {t.deny}
          </Button>
          <Button small icon={Check} onClick={() => setAnswering({ request, approves: true })}>
            {t.approve}
          </Button>
        </>
      )}
    </Inline>
  );
  return (
    <Card flush title={t.waiting}>
      <DataTable
        label={t.waiting}
        rows={requests}
        rowKey={(row) => row.id}
        columns={[
          ...WHAT,
          {
            header: t.duration,
            value: (row) => row.seconds,
            cell: (row) => formatDuration(row.seconds * 1000),
          },
          { header: words.actions, hideHeader: true, cell: actions },
        ]}
        empty={<Empty compact icon={Check} tone="success" title={t.noneWaiting} />}
      />
      {answering && <AnswerDialog {...answering} onClose={() => setAnswering(undefined)} />}
    </Card>
  );
}

export function Requests() {
  const requests = useRequests();
  const [id, setId] = useSearchParam("request", "", { push: true });
  const chosen = requests.data?.find((request) => String(request.id) === id);
  return (
    <QueryState
      query={requests}
      empty={
        <Empty icon={Hand} title={t.noRequests}>
          {t.noRequestsHint}
        </Empty>
      }
    >
      {(rows) => (
        <>
          <PendingRequests requests={rows.filter(({ state }) => state === "pending")} />
          <Card flush title={t.history}>
            <DataTable
              label={t.history}
              rows={rows.filter(({ state }) => state !== "pending")}
              rowKey={(row) => row.id}
              filter={rows.length > 10}
              onRowClick={(row) => setId(String(row.id))}
              columns={[
                {
                  header: words.state,
                  value: (row) => stateLabel(row.state),
                  cell: (row) => <StateBadge state={row.state} />,
                },
                ...WHAT,
                { header: t.answeredBy, value: (row) => row.answered_by },
                {
                  header: t.expires,
                  cell: (row) => (row.state === "approved" ? <Time at={row.expires_at} /> : null),
                },
              ]}
              empty={<Empty compact title={t.noneAnswered} />}
            />
          </Card>
          {chosen && (
            <Drawer
              title={t.request(chosen.id)}
              description={<StateBadge state={chosen.state} />}
              onClose={() => setId(null)}
            >
              <RequestFacts request={chosen} />
            </Drawer>
          )}
        </>
      )}
    </QueryState>
  );
}
