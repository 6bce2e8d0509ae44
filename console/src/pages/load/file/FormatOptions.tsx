import { Field, Grid, Input, Select } from "../../../ui";
import css from "./file.module.css";
import { t } from "./messages";
import type { Settings } from "./plan";

export const FORMATS = ["csv", "json", "parquet", "excel", "xml", "avro", "orc", "log"];

type Option = keyof typeof t.options;

const VALUES: Option[] = ["null", "decimal_separator", "date_format", "timestamp_format", "time_zone"];
const OPTIONS: Record<string, Option[]> = {
  csv: ["delimiter", "header", "skip_rows", "encoding", ...VALUES],
  json: ["root", "encoding", ...VALUES],
  excel: ["sheet", "range", "header", "skip_rows", ...VALUES],
  xml: ["row_tag", "encoding", ...VALUES],
  log: ["preset", "pattern", "encoding", "time_zone"],
  // What most often keeps a file from being read at all.
  "": ["encoding", "delimiter", "decimal_separator", "date_format"],
};

const SUGGESTIONS: Partial<Record<Option, string[]>> = {
  delimiter: [",", ";", "tab", "|"],
  encoding: ["utf-8", "gb18030", "big5", "shift_jis", "windows-1252", "utf-16le"],
  decimal_separator: [".", ","],
  date_format: ["dd/MM/yyyy", "MM/dd/yyyy", "yyyyMMdd"],
  timestamp_format: ["dd/MM/yyyy HH:mm:ss", "MM/dd/yyyy HH:mm:ss"],
  time_zone: ["UTC", Intl.DateTimeFormat().resolvedOptions().timeZone],
  preset: ["access", "nginx_error", "apache_error", "syslog", "logfmt"],
};

export interface SettingsProps {
  settings: Settings;
  change: (some: Partial<Settings>) => void;
}

export function FormatOptions({
  format,
  isNeeded,
  settings,
  change,
}: SettingsProps & { format: string; isNeeded: boolean }) {
  const { options } = settings;
  const given = (Object.keys(options) as Option[]).filter((name) => options[name] !== undefined);
  const names = new Set([...(OPTIONS[format] ?? []), ...given]);
  return (
    // Once it is open, mending the fault must not close it under the user's hands.
    <details className={css.options} ref={(details) => void (isNeeded && details?.setAttribute("open", ""))}>
      <summary>{t.howToRead(given.filter((name) => options[name]).length)}</summary>
      <Grid min={150} gap={3} columns={5}>
        <Field label={t.format}>
          <Select
            value={settings.format}
            onValue={(format) => change({ format, options: {} })}
            placeholder={t.automatic}
            options={FORMATS.map((value) => ({ value, label: value.toUpperCase() }))}
          />
        </Field>
        {[...names].map((name) => {
          const control = {
            value: options[name] ?? "",
            onValue: (value: string) => change({ options: { ...options, [name]: value } }),
            placeholder: t.automatic,
          };
          return (
            <Field key={name} label={t.options[name]}>
              {name === "header" ? (
                <Select
                  {...control}
                  options={[
                    { value: "true", label: t.hasHeader },
                    { value: "false", label: t.hasNoHeader },
                  ]}
                />
              ) : (
                <Input {...control} suggestions={SUGGESTIONS[name]} />
              )}
            </Field>
          );
        })}
      </Grid>
    </details>
  );
}
