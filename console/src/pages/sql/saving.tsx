/** Saving, naming and deleting, which are the same for queries and reports. */
import { type ReactNode, useState } from "react";
import {
  type DocumentChange,
  DOCUMENTS,
  dropDocument,
  fetchDocument,
  isKind,
  type LakeDocument,
  refresh,
  saveDocument,
  useAction,
} from "../../api";
import { words } from "../../i18n";
import { Checkbox, confirm, Field, FormDialog, Input, toast } from "../../ui";
import { t } from "./messages";

/** The new version, or nothing if the user would rather not replace what is there. */
export async function saveOrAsk(change: DocumentChange): Promise<number | undefined> {
  try {
    return await saveDocument(change);
  } catch (error) {
    if (!isKind(error, "conflict", "already_exists", "not_found")) throw error;
    const current = await fetchDocument(change.kind, change.name);
    const message = change.version === 0 ? t.nameTaken : t.changedElsewhere;
    const isWanted = await confirm({ title: t.askReplace(change.name), message, action: t.replace });
    return isWanted ? saveOrAsk({ ...change, version: current?.version ?? 0 }) : undefined;
  }
}

/** Whether it was deleted. */
export async function askAndDelete({ kind, name, owner, is_own }: LakeDocument): Promise<boolean> {
  if (!(await confirm({ title: t.askDelete(name), message: t.deletes, action: words.delete }))) return false;
  try {
    await dropDocument(kind, name, is_own ? undefined : owner);
    return true;
  } catch (error) {
    toast.error(error);
    return false;
  } finally {
    void refresh(DOCUMENTS);
  }
}

export interface Naming {
  name: string;
  shared: boolean;
}

export interface NameDialogProps {
  title: string;
  submitLabel?: string;
  initial: Naming;
  /** The dialog closes if it answers true. */
  onSubmit: (naming: Naming) => Promise<boolean> | boolean;
  onClose: () => void;
  children?: ReactNode;
}

export function NameDialog({
  title,
  submitLabel = words.save,
  initial,
  onSubmit,
  onClose,
  children,
}: NameDialogProps) {
  const [{ name, shared }, setNaming] = useState(initial);
  const action = useAction(async () => onSubmit({ name: name.trim(), shared }), {
    inlineError: true,
    outdates: DOCUMENTS,
    onSuccess: (isDone) => isDone && onClose(),
  });
  // In an address, these would be steps of the path.
  const isDots = /^\.\.?$/.test(name.trim());
  return (
    <FormDialog
      size="small"
      title={title}
      submitLabel={submitLabel}
      action={action}
      disabled={isDots || name.trim() === ""}
      onSubmit={action.mutate}
      onClose={onClose}
    >
      <Field label={words.name} error={isDots && t.badName}>
        <Input
          autoFocus
          required
          value={name}
          onValue={(name) => setNaming({ name, shared })}
          onFocus={(event) => event.target.select()}
        />
      </Field>
      {children}
      <Checkbox
        label={t.share}
        hint={t.shareNote}
        checked={shared}
        onValue={(shared) => setNaming({ name, shared })}
      />
    </FormDialog>
  );
}
