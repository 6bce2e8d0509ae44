import { Hand, Plus, ScanSearch, UserRoundPen } from "lucide-react";
import { useState } from "react";
import {
  joinName,
  objectKey,
  onClause,
  quoteName,
  type Securable,
  splitName,
  useOwned,
  useRows,
} from "../../api";
import { words } from "../../i18n";
import { Button, Card, Field, Input, QueryState, Stack, StatementDialog } from "../../ui";
import { useGrantees, useRequests } from "./data";
import { GrantDialog, GrantTable } from "./Grants";
import { Masks } from "./Masks";
import { t } from "./messages";
import { RequestAccessDialog } from "./RequestAccess";
import { PendingRequests } from "./Requests";
import { RowPolicies } from "./RowPolicies";
import type { Grant } from "./statements";
import { CheckAccessDialog, Verdicts } from "./Verdicts";

function OwnerDialog({ object, onClose }: { object: Securable; onClose: () => void }) {
  const [owner, setOwner] = useState("");
  const grantees = useGrantees().filter((name) => name !== "public");
  return (
    <StatementDialog
      title={t.changeOwner}
      description={t.changeOwnerHint}
      submitLabel={t.changeOwner}
      danger
      sql={owner.trim() ? `ALTER ${onClause(object)} OWNER TO ${quoteName(owner.trim())}` : null}
      done={words.saved}
      onClose={onClose}
    >
      <Field label={t.newOwner}>
        <Input autoFocus value={owner} onValue={setOwner} suggestions={grantees} />
      </Field>
    </StatementDialog>
  );
}

/** An owner sees who may use the object, and changes that. Others see what they may do, and ask for more. */
export function ObjectAccess({ object }: { object: Securable }) {
  const isOwned = useOwned()(object);
  const grants = useRows<Grant>(isOwned ? `SHOW GRANTS ON ${onClause(object)}` : null);
  const [dialog, setDialog] = useState<"grant" | "check" | "owner" | "request">();
  const close = () => setDialog(undefined);
  const name = joinName(splitName(object.name));
  const pending = (useRequests().data ?? []).filter(
    (request) =>
      request.state === "pending" &&
      objectKey({ type: request.object_type, name: request.object_name }) === objectKey(object),
  );
  const ownersActions = (
    <>
      <Button small icon={UserRoundPen} onClick={() => setDialog("owner")}>
        {t.changeOwner}
      </Button>
      <Button small icon={ScanSearch} onClick={() => setDialog("check")}>
        {t.checkAccess}
      </Button>
      <Button small icon={Plus} onClick={() => setDialog("grant")}>
        {t.grant}
      </Button>
    </>
  );
  const request = (
    <Button small icon={Hand} onClick={() => setDialog("request")}>
      {t.requestAccess}
    </Button>
  );
  return (
    <Stack>
      {pending.length > 0 && <PendingRequests requests={pending} />}
      {isOwned ? (
        <Card flush title={t.grants} description={t.grantsOnObject} actions={ownersActions}>
          <QueryState query={grants} compact>
            {(rows) => <GrantTable grants={rows} empty={t.onlyOwner} />}
          </QueryState>
        </Card>
      ) : (
        <Card flush title={t.yourAccess} actions={request}>
          <Verdicts object={object} />
        </Card>
      )}
      {object.type === "table" && (
        <>
          <RowPolicies table={name} mayCreate={isOwned} />
          <Masks table={name} mayCreate={isOwned} />
        </>
      )}
      {dialog === "grant" && <GrantDialog object={object} onClose={close} />}
      {dialog === "check" && <CheckAccessDialog object={object} onClose={close} />}
      {dialog === "owner" && <OwnerDialog object={object} onClose={close} />}
      {dialog === "request" && <RequestAccessDialog object={object} onClose={close} />}
    </Stack>
  );
}
