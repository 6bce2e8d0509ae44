import { useState } from "react";
import { Editor } from "../../editor";
import { words } from "../../i18n";
import { Choices, Field, Grid, Input, Segmented, Select, StatementDialog, useForm } from "../../ui";
import { HIDDEN } from "../access/Password";
import { t } from "./messages";
import { type AlertForm, alertSql, channelSql } from "./statements";

export function AlertDialog({ channels, onClose }: { channels: string[]; onClose: () => void }) {
  const form = useForm<AlertForm>("alert", {
    name: "",
    condition: "failed job",
    channels: channels.length === 1 ? channels : [],
    minutes: "",
    query: "",
    every: "5 minutes",
    comment: "",
  });
  const { values } = form;
  return (
    <StatementDialog
      title={t.newAlert}
      description={t.newAlertHint}
      submitLabel={words.create}
      sql={alertSql(values, Intl.DateTimeFormat().resolvedOptions().timeZone)}
      done={t.created(values.name)}
      form={form}
      onClose={onClose}
    >
      <Grid columns={2} gap={3}>
        <Field label={words.name}>
          <Input mono autoFocus {...form.bind("name")} />
        </Field>
        <Field label={t.condition}>
          <Select
            {...form.bind("condition")}
            options={Object.entries(t.conditions).map(([value, label]) => ({ value, label }))}
          />
        </Field>
      </Grid>
      {values.condition === "late job" && (
        <Field label={t.lateBy} hint={t.lateByHint}>
          <Input type="number" min={1} {...form.bind("minutes")} />
        </Field>
      )}
      {values.condition === "query" && (
        <>
          <Field label={t.query}>
            <Editor
              complete
              label={t.query}
              value={values.query}
              onChange={(query) => form.set({ query })}
              minLines={3}
              maxLines={10}
            />
          </Field>
          <Field label={t.every}>
            <Input {...form.bind("every")} suggestions={["1 minute", "5 minutes", "1 hour", "1 day"]} />
          </Field>
        </>
      )}
      <Choices
        label={t.channels}
        options={channels}
        {...form.bind("channels")}
        hint={channels.length === 0 && t.needsChannel}
      />
      <Field label={t.firstLine}>
        <Input {...form.bind("comment")} />
      </Field>
    </StatementDialog>
  );
}

export function ChannelDialog({ onClose }: { onClose: () => void }) {
  const form = useForm("channel", {
    name: "",
    type: "webhook",
    format: "json",
    host: "",
    port: "",
    tls: "starttls",
    user: "",
    from: "",
    to: "",
  });
  // A webhook's address is a secret too, so neither is kept in the draft.
  const [url, setUrl] = useState("");
  const [password, setPassword] = useState("");
  const { name, type, format, ...mail } = form.values;
  const isHook = type === "webhook";
  const sql = (hide: (secret: string) => string) =>
    channelSql(
      name,
      isHook ? { type, url: hide(url.trim()), format } : { type, ...mail, password: hide(password) },
    );
  const isComplete = (isHook ? [name, url] : [name, mail.host, mail.from, mail.to]).every((text) =>
    text.trim(),
  );
  return (
    <StatementDialog
      title={t.newChannel}
      description={t.newChannelHint}
      submitLabel={words.create}
      sql={isComplete ? sql((secret) => secret) : null}
      shown={sql((secret) => secret && HIDDEN)}
      done={t.created(name)}
      form={form}
      onClose={onClose}
    >
      <div>
        <Segmented
          label={words.type}
          {...form.bind("type")}
          options={Object.entries(t.channelTypes).map(([value, label]) => ({ value, label }))}
        />
      </div>
      <Field label={words.name}>
        <Input mono autoFocus {...form.bind("name")} />
      </Field>
      {isHook ? (
        <Grid columns={2} gap={3}>
          <Field label={t.url}>
            <Input mono type="url" value={url} onValue={setUrl} placeholder="https://" />
          </Field>
          <Field label={t.format}>
            <Select {...form.bind("format")} options={["json", "slack", "discord", "teams"]} />
          </Field>
        </Grid>
      ) : (
        <Grid columns={2} gap={3}>
          <Field label={t.smtpHost}>
            <Input mono {...form.bind("host")} />
          </Field>
          <Grid columns={2} gap={3} min={80}>
            <Field label={t.port}>
              <Input type="number" min={1} max={65535} {...form.bind("port")} />
            </Field>
            <Field label="TLS">
              <Select {...form.bind("tls")} options={["starttls", "tls", "none"]} />
            </Field>
          </Grid>
          <Field label={t.smtpUser}>
            <Input {...form.bind("user")} />
          </Field>
          <Field label={t.smtpPassword}>
            <Input type="password" autoComplete="new-password" value={password} onValue={setPassword} />
          </Field>
          <Field label={t.sender}>
            <Input {...form.bind("from")} />
          </Field>
          <Field label={t.recipients} hint={t.recipientsHint}>
            <Input {...form.bind("to")} />
          </Field>
        </Grid>
      )}
    </StatementDialog>
  );
}
