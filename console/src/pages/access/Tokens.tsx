import { KeyRound } from "lucide-react";
import { useState } from "react";
import { quoteText, rowsOf, useLogin, useRows } from "../../api";
import { words } from "../../i18n";
import {
  Button,
  Callout,
  CopyButton,
  DataTable,
  Dialog,
  Empty,
  Field,
  Grid,
  Inline,
  Input,
  Muted,
  QueryState,
  Select,
  StateBadge,
  StatementDialog,
  Time,
  useForm,
  useStatement,
} from "../../ui";
import { usePrincipals } from "./data";
import { t } from "./messages";
import { dayOptions, PrincipalLink } from "./parts";
import { tokenSql } from "./statements";

interface Token {
  id: string;
  user_name: string;
  comment: string | null;
  created_at: number | null;
  expires_at: number | null;
  expired: boolean;
}

interface TokenFormProps {
  user: string;
  onMade: (token: string) => void;
  onClose: () => void;
}

function TokenForm({ user, onMade, onClose }: TokenFormProps) {
  const [{ admin }, users] = [useLogin(), usePrincipals("user")];
  const form = useForm(`token.${user}`, { user, days: "30", comment: "" });
  return (
    <StatementDialog
      title={t.newToken}
      description={t.tokenHint}
      submitLabel={words.create}
      sql={tokenSql(form.values)}
      done={t.tokenMade}
      form={form}
      onDone={(result) => onMade(String(rowsOf(result)[0]?.token))}
      onClose={onClose}
    >
      <Field label={t.purpose}>
        <Input {...form.bind("comment")} autoFocus placeholder={t.purposePlaceholder} />
      </Field>
      <Grid columns={2} gap={3}>
        {admin && (
          <Field label={t.user}>
            <Select {...form.bind("user")} options={users.data?.map(({ name }) => name) ?? [user]} />
          </Field>
        )}
        <Field label={t.expiresIn}>
          <Select
            {...form.bind("days")}
            options={[...dayOptions([1, 7, 30, 90, 365]), { value: "", label: t.never }]}
          />
        </Field>
      </Grid>
    </StatementDialog>
  );
}

/** The form, and then the token, which only this component's state holds. So it stays mounted while it is closed. */
export function NewToken({ open, user, onClose }: { open: boolean; user: string; onClose: () => void }) {
  const [token, setToken] = useState<string>();
  if (open) return <TokenForm user={user} onMade={setToken} onClose={onClose} />;
  if (token === undefined) return null;
  const footer = (
    <Button variant="primary" onClick={() => setToken(undefined)}>
      {t.tokenCopied}
    </Button>
  );
  return (
    <Dialog title={t.yourToken} footer={footer}>
      <Callout tone="warning">{t.shownOnce}</Callout>
      <Inline>
        <Input
          mono
          readOnly
          autoFocus
          aria-label={t.token}
          value={token}
          onFocus={(event) => event.target.select()}
        />
        <CopyButton text={token} />
      </Inline>
    </Dialog>
  );
}

export function Tokens() {
  const [{ admin }, { run }] = [useLogin(), useStatement()];
  const tokens = useRows<Token>("SELECT * FROM system.tokens ORDER BY created_at DESC");
  const revoke = ({ id, user_name }: Token) =>
    run({
      sql: `REVOKE TOKEN ${quoteText(id)}`,
      done: t.revoked,
      ask: { title: t.revokeTokenTitle(user_name), message: t.revokeTokenHint, action: t.revoke },
    });
  return (
    <QueryState
      query={tokens}
      empty={
        <Empty icon={KeyRound} title={t.noTokens}>
          {t.tokenHint}
        </Empty>
      }
    >
      {(rows) => (
        <DataTable
          filter
          label={t.tokens}
          rows={rows}
          rowKey={(row) => row.id}
          columns={[
            { header: t.purpose, grow: true, value: (row) => row.comment },
            admin && {
              header: t.user,
              value: (row) => row.user_name,
              cell: (row) => <PrincipalLink name={row.user_name} />,
            },
            { header: t.id, value: (row) => row.id, cell: (row) => <code>{row.id}</code> },
            {
              header: t.createdAt,
              value: (row) => row.created_at,
              cell: (row) => <Time at={row.created_at} />,
            },
            {
              header: t.expires,
              value: (row) => row.expires_at,
              cell: ({ expired, expires_at }) =>
                expired ? (
                  <StateBadge state="expired" />
                ) : expires_at ? (
                  <Time at={expires_at} />
                ) : (
                  <Muted>{t.never}</Muted>
                ),
            },
            {
              header: words.actions,
              hideHeader: true,
              align: "right",
              cell: (row) => (
                <Button small onClick={() => revoke(row)}>
                  {t.revoke}
                </Button>
              ),
            },
          ]}
        />
      )}
    </QueryState>
  );
}
