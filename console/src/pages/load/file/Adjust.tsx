import { FileText, Upload, X } from "lucide-react";
import { type FormEvent, useRef, useState } from "react";
import {
  isAbort,
  isKind,
  joinName,
  namespaceParam,
  type Summary,
  upload,
  useAction,
  useDraft,
  useRows,
} from "../../../api";
import { formatBytes, formatPercent, words } from "../../../i18n";
import {
  Badge,
  Button,
  Callout,
  Card,
  confirm,
  Empty,
  ErrorNote,
  IconButton,
  Inline,
  Meter,
  Muted,
  Skeleton,
  Spinner,
  Stack,
  useSearchParam,
} from "../../../ui";
import { useContents } from "../../catalog/data";
import { entryKey } from "../../catalog/entries";
import { type Described, readDescription } from "../../catalog/table/columns";
import { Columns } from "./Columns";
import { Destination } from "./Destination";
import css from "./file.module.css";
import { FormatOptions } from "./FormatOptions";
import type { LoadedProps } from "./Loaded";
import { t } from "./messages";
import {
  faultOf,
  loadParameters,
  mapColumns,
  pathOf,
  readParameters,
  type Settings,
  tableNameFor,
} from "./plan";
import { canPreview, formOf, usePreview } from "./preview";

export const DRAFT = "load.file";

export interface Draft {
  /** The files that the settings were made for. */
  names: string;
  settings: Settings;
}

export interface AdjustProps {
  files: File[];
  onFiles: (files: File[]) => void;
  onLoaded: (loaded: LoadedProps) => void;
}

function useSettings(files: readonly File[]) {
  const [[namespace], [table], contents] = [
    useSearchParam("namespace"),
    useSearchParam("table"),
    useContents().data,
  ];
  const [last, setLast] = useDraft("load.namespace", "");
  const [draft, setDraft, discard] = useDraft<Draft | null>(DRAFT, null);
  const names = files.map(({ name }) => name).join(", ");
  // Everybody sees `default`, and few may create tables there.
  const first = contents?.inside.get("")?.find(({ path }) => path[0] !== "default");
  const fresh: Settings = {
    format: "",
    options: {},
    columns: [],
    namespace: namespace || last || (first ? namespaceParam(first.path) : "default"),
    table: table || tableNameFor(files[0]?.name ?? ""),
    mode: "append",
    key: [],
    partitioning: [],
    addsColumns: false,
    quarantines: false,
  };
  const settings = draft?.names === names ? draft.settings : fresh;
  return {
    settings,
    change: (some: Partial<Settings>) => setDraft({ names, settings: { ...settings, ...some } }),
    discard,
    remember: () => setLast(settings.namespace),
  };
}

/** The table of this name: null if there is none that the user may see, and undefined until that is known. */
function useExisting(path: string[]) {
  const contents = useContents();
  const isThere = contents.data?.byKey.has(entryKey({ type: "table", path }));
  const described = useRows<Described>(isThere ? `DESCRIBE EXTENDED ${joinName(path)}` : null);
  if (!isThere) return contents.isPending ? undefined : null;
  return described.error ? null : described.data && readDescription(described.data);
}

/** The files' columns and first rows, and all that can be said of the load before it runs. */
export function Adjust({ files, onFiles, onLoaded }: AdjustProps) {
  const { settings, change, discard, remember } = useSettings(files);
  const path = pathOf(settings);
  const existing = useExisting(path);
  const guessed = usePreview(files, readParameters(settings, settings.format, []));
  const format = guessed.data?.format ?? settings.format;
  const columns = mapColumns(
    guessed.data?.columns ?? [],
    settings,
    existing?.columns.map(({ col_name, data_type }) => ({ name: col_name, type: data_type })),
  );
  // With no type chosen this is the same request.
  const typed = usePreview(
    files,
    readParameters(settings, format, columns),
    !guessed.isBusy && !guessed.error,
  );

  const [sent, setSent] = useState(0);
  const stop = useRef<AbortController>(null);
  const load = useAction(
    (settings: Settings) => {
      stop.current = new AbortController();
      setSent(0);
      const form = formOf(
        loadParameters(settings, format, columns, !existing),
        files.map((file) => [file, file.name]),
      );
      return upload<Summary>("/api/v1/load", form, { signal: stop.current.signal, onProgress: setSent });
    },
    {
      inlineError: true,
      onSuccess(summary) {
        remember();
        discard();
        onLoaded({ path, summary });
      },
    },
  );
  const start = async (settings: Settings) => {
    const question = {
      title: t.overwriteQuestion(path.join(".")),
      message: t.overwriteWhat,
      action: t.overwrite,
    };
    if (!existing || settings.mode !== "overwrite" || (await confirm(question))) load.mutate(settings);
  };
  const fault = faultOf(columns);
  const isReady = !fault && existing !== undefined && !guessed.isBusy && !guessed.error;
  const submit = (event: FormEvent) => {
    event.preventDefault();
    if (isReady && !load.isPending) void start(settings);
  };
  const leave = () => {
    discard();
    onFiles([]);
  };

  const size = files.reduce((sum, file) => sum + file.size, 0);
  const isBadRow = isKind(load.error, "data") && !settings.quarantines;
  return (
    <form className={css.adjust} onSubmit={submit}>
      <Stack className={css.main} inert={load.isPending}>
        <Card>
          <Stack gap={3}>
            <Inline>
              <FileText size={18} />
              <strong className={css.fileName}>{t.fileNames(files.map(({ name }) => name))}</strong>
              <Muted>{formatBytes(size)}</Muted>
              {format && <Badge>{format.toUpperCase()}</Badge>}
              <span className={css.end} aria-busy={guessed.isBusy || typed.isBusy}>
                {(guessed.isBusy || typed.isBusy) && <Spinner />}
                <IconButton small icon={X} label={t.chooseOther} onClick={leave} />
              </span>
            </Inline>
            <FormatOptions
              format={format}
              settings={settings}
              change={change}
              isNeeded={Boolean(guessed.error)}
            />
          </Stack>
        </Card>
        {!canPreview(files) ? (
          <Card>
            <Empty title={t.noPreview}>{t.noPreviewWhy}</Empty>
          </Card>
        ) : guessed.error ? (
          <ErrorNote error={guessed.error} />
        ) : !guessed.data ? (
          <Skeleton lines={8} />
        ) : (
          <>
            <ErrorNote error={typed.error} />
            <Columns
              columns={columns}
              guessed={guessed.data}
              typed={typed.data ?? guessed.data}
              isNew={!existing}
              settings={settings}
              change={change}
            />
          </>
        )}
      </Stack>
      <Card title={t.destination} className={css.side}>
        <Stack>
          <div inert={load.isPending}>
            <Destination columns={columns} existing={existing} settings={settings} change={change} />
          </div>
          {fault && <Callout tone="warning">{t.faults[fault]}</Callout>}
          {isAbort(load.error) ? (
            <Callout tone="neutral">{sent < 1 ? t.cancelled : t.cancelledLate}</Callout>
          ) : (
            <ErrorNote error={load.error} />
          )}
          {isBadRow && (
            <Button
              onClick={() => {
                change({ quarantines: true });
                void start({ ...settings, quarantines: true });
              }}
            >
              {t.loadGoodRows}
            </Button>
          )}
          {load.isPending && (
            <Stack gap={2}>
              <Meter label={t.progress} value={sent} />
              <Inline>
                <span role="status">
                  <Muted>{sent < 1 ? t.sending(formatPercent(sent), formatBytes(size)) : t.writing}</Muted>
                </span>
                <span className={css.end}>
                  <Button small variant="ghost" onClick={() => stop.current?.abort()}>
                    {words.cancel}
                  </Button>
                </span>
              </Inline>
            </Stack>
          )}
          <Button type="submit" variant="primary" icon={Upload} busy={load.isPending} disabled={!isReady}>
            {existing ? t.loadInto : t.createAndLoad}
          </Button>
        </Stack>
      </Card>
    </form>
  );
}
