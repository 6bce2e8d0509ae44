import { useNavigate } from "@tanstack/react-router";
import { useState } from "react";
import { joinName, namespaceParam, quoteText, runSql, splitName, useAction } from "../../api";
import { words } from "../../i18n";
import { Field, FormDialog, Input, Select, SqlBlock } from "../../ui";
import { useContents } from "./data";
import { targetOf } from "./looks";
import { t } from "./messages";

export interface CreateDialogProps {
  type: "namespace" | "volume";
  /** The namespace to start with. */
  within?: readonly string[];
  onClose: () => void;
}

export function CreateDialog({ type, within, onClose }: CreateDialogProps) {
  const isVolume = type === "volume";
  const namespaces = (useContents().data?.all ?? []).filter((entry) => entry.type === "namespace");
  const [parent, setParent] = useState(within ? namespaceParam(within) : isVolume ? "default" : "");
  const [[name, setName], [comment, setComment]] = [useState(""), useState("")];
  const path = [...(parent ? splitName(parent) : []), name.trim()];
  const sql = `CREATE ${isVolume ? "VOLUME" : "DATABASE"} ${joinName(path)}${comment && ` COMMENT ${quoteText(comment)}`}`;
  const navigate = useNavigate();
  const create = useAction(() => runSql(sql), {
    inlineError: true,
    onSuccess() {
      onClose();
      void navigate(targetOf({ type, path }));
    },
  });
  return (
    <FormDialog
      title={isVolume ? t.newVolume : t.newNamespace}
      description={isVolume ? t.volumeIs : t.namespaceIs}
      submitLabel={words.create}
      action={create}
      onSubmit={create.mutate}
      onClose={onClose}
    >
      <Field label={words.name}>
        <Input required autoFocus mono value={name} onValue={setName} />
      </Field>
      <Field label={t.inNamespace}>
        <Select
          value={parent}
          onValue={setParent}
          placeholder={isVolume ? undefined : t.atTop}
          options={namespaces.map(({ path }) => namespaceParam(path))}
        />
      </Field>
      <Field label={words.description}>
        <Input value={comment} onValue={setComment} />
      </Field>
      {name.trim() && <SqlBlock sql={sql} editable={false} />}
    </FormDialog>
  );
}
