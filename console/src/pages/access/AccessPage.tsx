import { Hand, Plus, SearchX } from "lucide-react";
import { Fragment, type ReactNode, useState } from "react";
import { useLogin, useRow } from "../../api";
import { Button, Empty, Page, Tabs, useParam } from "../../ui";
import { Audit } from "./Audit";
import { useRequests } from "./data";
import { GrantDialog, Grants } from "./Grants";
import { Masks } from "./Masks";
import { t } from "./messages";
import { MyAccess } from "./MyAccess";
import { NewPrincipalDialog, Principals } from "./Principals";
import { RequestAccessDialog } from "./RequestAccess";
import { Requests } from "./Requests";
import { RowPolicies } from "./RowPolicies";
import { NewToken, Tokens } from "./Tokens";

type Creatable = "user" | "role" | "grant" | "token" | "request";

interface View {
  tab: string;
  label: string;
  content: ReactNode;
  /** What the page's main button makes, if the user may. */
  creates?: Creatable | false;
  hidden?: boolean;
}

export function AccessPage() {
  const { user, admin } = useLogin();
  const tab = useParam("tab") || (admin ? "users" : "me");
  const owned = useRow(admin ? null : "SELECT object_name FROM system.objects WHERE is_owned LIMIT 1");
  const isOwner = admin || Boolean(owned.data);
  const pending = useRequests().data?.filter(({ state }) => state === "pending").length;
  const [dialog, setDialog] = useState<Creatable>();
  const close = () => setDialog(undefined);

  const policies = (
    <>
      <RowPolicies mayCreate={isOwner} />
      <Masks mayCreate={isOwner} />
    </>
  );
  const mine: View = { tab: "me", label: t.myAccess, content: <MyAccess />, creates: !admin && "request" };
  const others: View[] = [
    {
      tab: "users",
      label: t.users,
      content: <Principals kind="user" />,
      creates: admin && "user",
      hidden: !admin,
    },
    {
      tab: "roles",
      label: t.roles,
      content: <Principals kind="role" />,
      creates: admin && "role",
      hidden: !admin,
    },
    { tab: "grants", label: t.grants, content: <Grants />, creates: isOwner && "grant" },
    { tab: "policies", label: t.policies, content: policies },
    { tab: "requests", label: t.requests, content: <Requests />, creates: !admin && "request" },
    { tab: "tokens", label: t.tokens, content: <Tokens />, creates: "token" },
    { tab: "audit", label: t.audit, content: <Audit /> },
  ];
  const views = admin ? [...others, mine] : [mine, ...others];
  const view = views.find((other) => other.tab === tab);
  const creates = view?.creates;
  const tabs = views
    .filter((other) => !other.hidden || other === view)
    .map((other) => ({
      label: other.label,
      to: "/access/{-$tab}",
      params: { tab: other.tab },
      active: other === view,
      count: other.tab === "requests" ? pending : undefined,
    }));
  return (
    <Page
      title={t.title}
      tabs={<Tabs tabs={tabs} />}
      actions={
        creates && (
          <Button
            variant="primary"
            icon={creates === "request" ? Hand : Plus}
            onClick={() => setDialog(creates)}
          >
            {t.create[creates]}
          </Button>
        )
      }
    >
      {view ? <Fragment key={tab}>{view.content}</Fragment> : <Empty icon={SearchX} title={t.noSuchView} />}
      {(dialog === "user" || dialog === "role") && <NewPrincipalDialog kind={dialog} onClose={close} />}
      {dialog === "grant" && <GrantDialog onClose={close} />}
      {dialog === "request" && <RequestAccessDialog onClose={close} />}
      <NewToken open={dialog === "token"} user={user} onClose={close} />
    </Page>
  );
}
