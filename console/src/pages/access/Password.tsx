import { useState } from "react";
import { useLogin } from "../../api";
import { words } from "../../i18n";
import { Field, Input, StatementDialog } from "../../ui";
import { t } from "./messages";
import { passwordSql } from "./statements";

/** Stands for a password in the SQL that a form shows. */
export const HIDDEN = "••••••••";

export function PasswordDialog({ user, onClose }: { user: string; onClose: () => void }) {
  const isOwn = useLogin().user === user;
  const [password, setPassword] = useState("");
  const [again, setAgain] = useState("");
  return (
    <StatementDialog
      title={isOwn ? t.changePassword : t.passwordFor(user)}
      description={t.passwordHint}
      submitLabel={words.save}
      sql={password ? passwordSql(user, password) : null}
      shown={passwordSql(user, HIDDEN)}
      disabled={again !== password}
      done={t.passwordSet}
      onClose={onClose}
    >
      <Field label={t.newPassword}>
        <Input autoFocus type="password" autoComplete="new-password" value={password} onValue={setPassword} />
      </Field>
      <Field label={t.repeatPassword} error={!password.startsWith(again) && t.passwordsDiffer}>
        <Input type="password" autoComplete="new-password" value={again} onValue={setAgain} />
      </Field>
    </StatementDialog>
  );
}
