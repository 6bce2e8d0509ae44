import { useNavigate } from "@tanstack/react-router";
import { useState } from "react";
import { DOCUMENTS, fetchDocument, saveDocument, useAction, useDocuments, useLogin } from "../../api";
import { words } from "../../i18n";
import { Button, Field, FormDialog, Input, Select, toast } from "../../ui";
import type { Query } from "../sql/query";
import { t } from "./messages";
import { newTile, readReport, REPORT_KIND, reportBody, reportTarget, withTile } from "./report";

/** Puts a query at the end of one of the user's reports, or of a new one. */
export function AddToReport({
  query,
  onClose,
  ...given
}: {
  title: string;
  query: Query;
  onClose: () => void;
}) {
  const { user } = useLogin();
  const navigate = useNavigate();
  const own = useDocuments(REPORT_KIND).data?.filter(({ is_own }) => is_own) ?? [];
  const [title, setTitle] = useState(given.title);
  const [picked, setPicked] = useState<string>();
  const [newName, setNewName] = useState("");
  const chosen = picked ?? own[0]?.name ?? "";
  const add = useAction(
    async (name: string) => {
      const known = await fetchDocument(REPORT_KIND, name);
      const report = readReport(known?.body ?? "");
      const body = reportBody(withTile(report, newTile(report, title, query), query.parameters));
      await saveDocument({
        kind: REPORT_KIND,
        name,
        body,
        shared: known?.shared ?? false,
        version: known?.version ?? 0,
      });
      // A toast is outside the router, so it cannot hold a link.
      const open = () => void navigate(reportTarget({ owner: user, name }));
      toast.success(
        t.added(name),
        <Button small onClick={open}>
          {t.openReport}
        </Button>,
      );
    },
    { inlineError: true, outdates: DOCUMENTS, onSuccess: onClose },
  );
  return (
    <FormDialog
      size="small"
      title={t.addToReport}
      submitLabel={words.add}
      action={add}
      onSubmit={() => add.mutate(chosen || newName.trim())}
      onClose={onClose}
    >
      <Field label={t.tileTitle}>
        <Input autoFocus required value={title} onValue={setTitle} />
      </Field>
      <Field label={t.report}>
        <Select
          value={chosen}
          onValue={setPicked}
          options={own.map(({ name }) => name)}
          placeholder={t.newReport}
        />
      </Field>
      {chosen === "" && (
        <Field label={words.name}>
          <Input required pattern=".*[^.\s].*" value={newName} onValue={setNewName} />
        </Field>
      )}
    </FormDialog>
  );
}
