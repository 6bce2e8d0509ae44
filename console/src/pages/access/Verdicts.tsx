import { useState } from "react";
import { onClause, quoteName, type Securable, useLogin, useOwned, useRows, type Verdict } from "../../api";
import {
  Badge,
  DataTable,
  Dialog,
  Field,
  Input,
  Muted,
  QueryState,
  StateBadge,
  useDebounced,
} from "../../ui";
import { usePrincipals } from "./data";
import { t } from "./messages";
import { ObjectFields } from "./parts";
import { isNamed } from "./statements";

function Subject({ subject }: Verdict) {
  const column = /^column (.*)$/s.exec(subject)?.[1];
  if (column === undefined) return t.subjects[subject] ?? <code>{subject}</code>;
  return (
    <>
      <Muted>{t.column} </Muted>
      {column}
    </>
  );
}

function Access({ access }: Verdict) {
  const extent = t.extents[access];
  if (access === "denied") return <Badge dot>{t.notAllowed}</Badge>;
  if (!extent) return <StateBadge state={access} />;
  return (
    <Badge dot tone={access === "all" ? "success" : access === "none" ? "danger" : "warning"}>
      {extent}
    </Badge>
  );
}

/** What a user can do with an object, and why. By default the user is the one who is signed in. */
export function Verdicts({ object, user }: { object: Securable; user?: string }) {
  const lines = useRows<Verdict>(
    `EXPLAIN ACCESS ON ${onClause(object)}${user ? ` FOR ${quoteName(user)}` : ""}`,
  );
  // Columns that can be read say nothing new, unless others cannot be.
  const isTelling = (all: Verdict[]) => (line: Verdict) =>
    !line.subject.startsWith("column ") ||
    all.some(({ subject, access }) => subject.startsWith("column ") && access !== "allowed");
  return (
    <QueryState query={lines} compact>
      {(rows) => (
        <DataTable
          label={t.checkAccess}
          rows={rows.filter(isTelling(rows))}
          columns={[
            { header: t.subject, cell: (row) => <Subject {...row} /> },
            { header: t.verdict, cell: (row) => <Access {...row} /> },
            { header: t.why, grow: true, wrap: true, cell: (row) => <Muted>{row.reason}</Muted> },
          ]}
        />
      )}
    </QueryState>
  );
}

export function CheckAccessDialog({ object: given, onClose }: { object?: Securable; onClose: () => void }) {
  const [login, owns, users] = [useLogin(), useOwned(), usePrincipals("user")];
  const [object, setObject] = useState(given ?? { type: "table", name: "" });
  const [user, setUser] = useState(login.user);
  const [asked, askedUser] = [useDebounced(object, 400), useDebounced(user.trim(), 400)];
  return (
    <Dialog size="large" title={t.checkAccess} description={t.checkAccessHint} onClose={onClose}>
      {!given && <ObjectFields lake value={object} onValue={setObject} />}
      {owns(object) && (
        <Field label={t.user}>
          <Input value={user} onValue={setUser} suggestions={users.data?.map(({ name }) => name)} />
        </Field>
      )}
      {isNamed(asked) && <Verdicts object={asked} user={owns(asked) ? askedUser : undefined} />}
    </Dialog>
  );
}
