import { CalendarClock, X } from "lucide-react";
import { useRows } from "../../../api";
import { words } from "../../../i18n";
import { Checkbox, Field, IconButton, Input, Segmented, Select } from "../../../ui";
import type { Editing } from "../canvas/useCanvas";
import { sameName } from "../compile/values";
import { t } from "../messages";
import { type JobSettings, TRIGGERS } from "../model/canvas";
import css from "./forms.module.css";
import { Group, optionsOf } from "./parts";

const PRESETS = { hourly: "0 * * * *", daily: "0 2 * * *", weekly: "0 3 * * MON", monthly: "0 4 1 * *" };
const ZONES = ["UTC", ...Intl.supportedValuesOf("timeZone").filter((zone) => zone !== "UTC")];

function useNames(table: "jobs" | "job_groups"): string[] {
  return (
    useRows<{ name: string }>(`SELECT name FROM system.${table} ORDER BY name`).data?.map(
      ({ name }) => name,
    ) ?? []
  );
}

export function JobForm({
  name,
  editing: {
    canvas: { job },
    change,
  },
}: {
  name: string;
  editing: Editing;
}) {
  const set = (changed: Partial<JobSettings>) =>
    change((canvas) => ({ job: { ...canvas.job, ...changed } }), `job ${Object.keys(changed).join()}`);
  const parents = useNames("jobs").filter((own) => !sameName(own, name) && !job.after.includes(own));
  const groups = [...new Set([...useNames("job_groups"), job.group].filter(Boolean))];
  const presets = Object.entries(PRESETS).map(([key, value]) => ({
    value,
    label: t.presets[key as keyof typeof PRESETS],
  }));
  const hint =
    job.trigger === "manual" && job.after.length > 0 ? t.followsParents : t.triggerHints[job.trigger];
  return (
    <section className={css.panel} aria-label={t.jobSettings}>
      <div className={css.head}>
        <CalendarClock size={16} data-tone="neutral" />
        <h2>{t.jobSettings}</h2>
      </div>
      <div className={css.body}>
        <Group label={t.starts} hint={hint}>
          <Segmented
            label={t.starts}
            value={job.trigger}
            onValue={(trigger) => set({ trigger, schedule: job.schedule || PRESETS.daily })}
            options={optionsOf(TRIGGERS, t.triggers)}
          />
        </Group>
        {job.trigger === "schedule" && (
          <>
            <div className={css.pair}>
              <Field label={t.schedule}>
                <Select
                  placeholder={t.custom}
                  options={presets}
                  value={presets.some(({ value }) => value === job.schedule) ? job.schedule : ""}
                  onValue={(schedule) => set({ schedule })}
                />
              </Field>
              <Field label={t.cron}>
                <Input
                  mono
                  placeholder="*/15 * * * *"
                  value={job.schedule}
                  onValue={(schedule) => set({ schedule })}
                />
              </Field>
            </div>
            <Field label={t.firstWindow} hint={t.firstWindowHint}>
              <Input type="date" value={job.start} onValue={(start) => set({ start })} />
            </Field>
          </>
        )}
        <Field label={t.timeZone}>
          <Input
            placeholder={job.after.length > 0 ? t.parentsZone : "UTC"}
            suggestions={ZONES}
            value={job.timeZone}
            onValue={(timeZone) => set({ timeZone })}
          />
        </Field>
        <Group label={t.after}>
          {job.after.map((parent) => (
            <div key={parent} className={css.chosen}>
              <span>{parent}</span>
              <IconButton
                small
                icon={X}
                label={t.removeNamed(parent)}
                onClick={() => set({ after: job.after.filter((own) => own !== parent) })}
              />
            </div>
          ))}
          <Select
            aria-label={t.addParent}
            placeholder={t.addParent}
            disabled={parents.length === 0}
            options={parents}
            value=""
            onValue={(parent) => parent && set({ after: [...job.after, parent] })}
          />
        </Group>
        <div className={css.pair}>
          <Field label={t.retries}>
            <Input
              type="number"
              min={0}
              max={100}
              placeholder="0"
              value={job.retries}
              onValue={(retries) => set({ retries })}
            />
          </Field>
          <Field label={t.timeout}>
            <Input placeholder="12h" value={job.timeout} onValue={(timeout) => set({ timeout })} />
          </Field>
        </div>
        {groups.length > 0 && (
          <Field label={t.group}>
            <Select
              placeholder={words.none}
              options={groups}
              value={job.group}
              onValue={(group) => set({ group })}
            />
          </Field>
        )}
        <Field label={words.description}>
          <Input value={job.comment} onValue={(comment) => set({ comment })} />
        </Field>
        <Checkbox
          label={t.allowOverwrite}
          hint={t.allowOverwriteHint}
          checked={job.allowOverwrite}
          onValue={(allowOverwrite) => set({ allowOverwrite })}
        />
      </div>
    </section>
  );
}
