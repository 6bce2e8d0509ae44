import { onClause, type Securable, splitName } from "../../api";
import { Field, Select, StatementDialog, Textarea, useForm } from "../../ui";
import { t } from "./messages";
import { dayOptions, leastPrivileges, ObjectFields, PrivilegeFields, withObject } from "./parts";
import { requestSql } from "./statements";

export const REQUEST_DAYS = [1, 7, 30, 90, 365];

/** Asks an object's owner for access. Without `object`, the user names one, which they need not be able to see. */
export function RequestAccessDialog({ object, onClose }: { object?: Securable; onClose: () => void }) {
  const form = useForm(`request.${object ? onClause(object) : ""}`, {
    ...leastPrivileges(object),
    days: "7",
    reason: "",
  });
  const { values } = form;
  return (
    <StatementDialog
      title={object ? t.requestTo(splitName(object.name).join(".")) : t.requestAccess}
      description={t.requestHint}
      submitLabel={t.sendRequest}
      sql={requestSql(values)}
      done={t.requestSent}
      form={form}
      onClose={onClose}
    >
      {!object && <ObjectFields value={values} onValue={(next) => form.set(withObject(values, next))} />}
      <PrivilegeFields value={values} onValue={form.set} />
      <Field label={t.duration} hint={t.durationHint}>
        <Select {...form.bind("days")} options={dayOptions(REQUEST_DAYS)} />
      </Field>
      <Field label={t.reason}>
        <Textarea {...form.bind("reason")} maxLength={1000} placeholder={t.reasonPlaceholder} />
      </Field>
    </StatementDialog>
  );
}
