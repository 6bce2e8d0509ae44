import { useInfiniteQuery } from "@tanstack/react-query";
import { Link, useNavigate } from "@tanstack/react-router";
import {
  Download,
  File as FileIcon,
  Folder,
  FolderPlus,
  KeyRound,
  Lock,
  SquareTerminal,
  Trash2,
  Upload,
} from "lucide-react";
import { Fragment, useState } from "react";
import {
  download,
  isKind,
  joinName,
  quoteText,
  request,
  requestJson,
  upload,
  useAction,
  useRow,
} from "../../../api";
import { formatBytes, words } from "../../../i18n";
import {
  Badge,
  Button,
  Callout,
  confirm,
  CopyButton,
  DataTable,
  editorTarget,
  Empty,
  ErrorState,
  Field,
  FormDialog,
  IconButton,
  Inline,
  Input,
  LinkButton,
  Menu,
  Meter,
  Muted,
  namespaceTarget,
  Page,
  Skeleton,
  Time,
  useSearchParam,
  useStatement,
} from "../../../ui";
import { RequestAccessDialog } from "../../access/RequestAccess";
import { ChooseFiles, DropArea } from "../../load/file/DropArea";
import css from "../catalog.module.css";
import { useAccess } from "../data";
import { crumbsOf, ICONS, volumeTarget } from "../looks";
import { t as common } from "../messages";
import { type Item, type Listing, readerOf, readPage } from "./folders";
import { t } from "./messages";

const VOLUME = "SELECT type, comment FROM system.volumes WHERE namespace = $1 AND name = $2";

/** The volume's routes. */
function routesOf(volume: string) {
  const root = `/api/v1/volumes/${encodeURIComponent(volume)}`;
  return {
    file: (path: string) => `${root}/${path.split("/").map(encodeURIComponent).join("/")}`,
    list: (prefix: string, after = "", limit = 1000, signal?: AbortSignal) =>
      requestJson<Listing>(`${root}?${new URLSearchParams({ prefix, after, limit: String(limit) })}`, {
        signal,
      }),
  };
}

export function VolumePage({ path }: { path: string[] }) {
  const [name, dotted] = [joinName(path), path.join(".")];
  const [routes, access, navigate] = [routesOf(name), useAccess(`VOLUME ${name}`), useNavigate()];
  const volume = useRow<{ type: string; comment: string | null }>(VOLUME, [
    path.slice(0, -1).join("."),
    path.at(-1) ?? "",
  ]).data;
  const levels = useSearchParam("folder")[0].split("/").filter(Boolean);
  const prefix = levels.map((level) => `${level}/`).join("");
  const pages = useInfiniteQuery({
    queryKey: ["volume", name, prefix],
    initialPageParam: "",
    queryFn: async ({ pageParam, signal }) =>
      readPage(prefix, await routes.list(prefix, pageParam, 1000, signal)),
    getNextPageParam: ({ after }) => after,
  });
  const listed = pages.data?.pages.flatMap(({ items }) => items) ?? [];
  const items = [...listed.filter(({ file }) => !file), ...listed.filter(({ file }) => file)];

  const [progress, setProgress] = useState<{ name: string; share: number } | null>(null);
  const send = useAction(
    async (files: File[]) => {
      const total = files.reduce((sum, { size }) => sum + size, 0) || 1;
      let sent = 0;
      for (const file of files) {
        const onProgress = (part: number) =>
          setProgress({ name: file.name, share: (sent + part * file.size) / total });
        onProgress(0);
        await upload(routes.file(prefix + file.name), file, { method: "PUT", onProgress });
        sent += file.size;
      }
    },
    { success: (_, files) => t.uploaded(files.length), outdates: ["volume"] },
  );
  const offer = useAction(
    async (files: File[]) => {
      const taken: string[] = [];
      for (const file of files) {
        const isThere = ({ path }: { path: string }) => path === prefix + file.name;
        // A list that is not whole may lack the file, and one who may only write has none.
        const known = pages.hasNextPage ? (await routes.list(prefix + file.name, "", 1)).files : listed;
        if (known.some(isThere)) taken.push(file.name);
      }
      const question = { title: t.replaceQuestion(taken), message: t.noUndo, action: t.replace };
      if (taken.length === 0 || (await confirm(question))) send.mutate(files);
    },
    { outdates: [] },
  );
  const remove = useAction(
    async (item: Item) => {
      const erase = (path: string) => request(routes.file(path), { method: "DELETE" });
      if (item.file) return void (await erase(item.path));
      for (let after: string | null = ""; after !== null;) {
        const page: Listing = await routes.list(item.path, after);
        for (const file of page.files) await erase(file.path);
        after = page.next ?? null;
      }
    },
    { success: (_, item) => t.deleted(item.name), outdates: ["volume"] },
  );
  const askToRemove = async (item: Item) => {
    const message = item.file ? t.noUndo : t.folderGoes;
    const question = { title: t.deleteQuestion(item.name), message, action: words.delete };
    if (await confirm({ ...question, typed: item.file ? undefined : item.name })) remove.mutate(item);
  };
  const save = useAction((item: Item) => download(routes.file(item.path), item.name), { outdates: [] });
  const statement = useStatement();
  const drop = () =>
    statement.run({
      sql: `DROP VOLUME ${name}`,
      ask: {
        title: common.dropQuestion(dotted),
        message: t.dropWhat,
        action: common.drop,
        typed: path.at(-1),
      },
      done: common.dropped(dotted),
      onDone: () => void navigate(namespaceTarget(path.slice(0, -1))),
    });

  const [dialog, setDialog] = useState<"folder" | "request" | null>(null);
  const [mayWrite, address] = [access.may("WRITE VOLUME"), (inside: string) => `volume://${name}/${inside}`];
  const trail = (
    <Inline gap={1} role="group" aria-label={t.folder}>
      {[dotted, ...levels].map((level, depth) => (
        <Fragment key={depth}>
          {depth < levels.length ? (
            <Link {...volumeTarget(path, levels.slice(0, depth).join("/"))}>{level}</Link>
          ) : (
            level
          )}
          <Muted>/</Muted>
        </Fragment>
      ))}
      <CopyButton text={address(prefix)} label={t.copyPath} />
    </Inline>
  );
  const open = (item: Item) => volumeTarget(path, item.path.slice(0, -1));
  return (
    <Page
      title={path.at(-1) ?? ""}
      icon={ICONS.volume}
      crumbs={crumbsOf(path)}
      badges={<Badge tone="accent">{volume?.type === "external" ? t.external : common.types.volume}</Badge>}
      description={volume?.comment}
      actions={
        <>
          {mayWrite && (
            <>
              <Button icon={FolderPlus} onClick={() => setDialog("folder")}>
                {t.newFolder}
              </Button>
              <ChooseFiles variant="primary" icon={Upload} busy={send.isPending} onFiles={offer.mutate}>
                {t.upload}
              </ChooseFiles>
            </>
          )}
          {access.may("DROP") && (
            <Menu
              label={words.more}
              items={[{ label: t.drop, icon: Trash2, danger: true, onSelect: drop }]}
            />
          )}
        </>
      }
    >
      {pages.data && trail}
      {send.isPending && progress && (
        <Callout title={t.uploading(progress.name)}>
          <Meter label={t.uploading(progress.name)} value={progress.share} />
        </Callout>
      )}
      {isKind(pages.error, "denied") ? (
        <Empty
          icon={Lock}
          title={t.locked}
          action={
            <Button icon={KeyRound} onClick={() => setDialog("request")}>
              {common.requestAccess}
            </Button>
          }
        />
      ) : pages.error ? (
        <ErrorState error={pages.error} onRetry={() => void pages.refetch()} />
      ) : !pages.data ? (
        <Skeleton />
      ) : (
        <DropArea disabled={!mayWrite || send.isPending} onFiles={offer.mutate}>
          <DataTable
            key={prefix}
            label={t.files}
            rows={items}
            rowKey={(item) => item.path}
            filter={items.length > 10}
            empty={
              <Empty icon={Folder} title={t.empty}>
                {mayWrite && (prefix ? t.emptyFolderWhy : t.emptyWhy)}
              </Empty>
            }
            columns={[
              {
                header: words.name,
                grow: true,
                value: (item) => item.name,
                cell: (item) =>
                  item.file ? (
                    <span className={css.entry}>
                      <FileIcon size={15} />
                      <span>{item.name}</span>
                    </span>
                  ) : (
                    <Link {...open(item)} className={css.entry}>
                      <Folder size={15} color="var(--accent)" />
                      <span>{item.name}</span>
                    </Link>
                  ),
              },
              {
                header: words.type,
                width: 180,
                cell: ({ file }) => <Muted>{file?.content_type ?? t.folder}</Muted>,
              },
              {
                header: common.size,
                width: 90,
                align: "right",
                value: ({ file }) => file?.size,
                cell: ({ file }) => file && formatBytes(file.size),
              },
              {
                header: common.changed,
                width: 130,
                align: "right",
                value: ({ file }) => file?.modified_at,
                cell: ({ file }) => <Time at={file?.modified_at} />,
              },
              {
                header: words.actions,
                hideHeader: true,
                width: 120,
                cell: (item) => {
                  const reader = item.file && readerOf(item.name);
                  return (
                    <Inline gap={1} style={{ justifyContent: "end" }}>
                      {reader && (
                        <LinkButton
                          small
                          variant="ghost"
                          icon={SquareTerminal}
                          label={t.query(item.name)}
                          {...editorTarget(
                            `SELECT * FROM ${reader}(${quoteText(address(item.path))}) LIMIT 100`,
                          )}
                        />
                      )}
                      {item.file && (
                        <IconButton
                          small
                          icon={Download}
                          label={t.download(item.name)}
                          busy={save.isPending && save.variables.path === item.path}
                          onClick={() => save.mutate(item)}
                        />
                      )}
                      {mayWrite && (
                        <IconButton
                          small
                          icon={Trash2}
                          label={t.delete(item.name)}
                          busy={remove.isPending && remove.variables.path === item.path}
                          onClick={() => void askToRemove(item)}
                        />
                      )}
                    </Inline>
                  );
                },
              },
            ]}
          />
        </DropArea>
      )}
      {pages.hasNextPage && (
        <div>
          <Button busy={pages.isFetchingNextPage} onClick={() => void pages.fetchNextPage()}>
            {t.showMore}
          </Button>
        </div>
      )}
      {dialog === "folder" && (
        <FolderDialog
          onClose={() => setDialog(null)}
          onName={(folder) => void navigate(volumeTarget(path, prefix + folder))}
        />
      )}
      {dialog === "request" && (
        <RequestAccessDialog object={{ type: "volume", name }} onClose={() => setDialog(null)} />
      )}
    </Page>
  );
}

function FolderDialog({ onName, onClose }: { onName: (name: string) => void; onClose: () => void }) {
  const [name, setName] = useState("");
  const isBad = /(^|\/)\.\.?(\/|$)|\\/.test(name.trim());
  const submit = () => {
    onName(name.trim());
    onClose();
  };
  return (
    <FormDialog
      size="small"
      title={t.newFolder}
      submitLabel={words.create}
      disabled={isBad}
      onSubmit={submit}
      onClose={onClose}
    >
      <Field label={words.name} hint={t.folderHint} error={isBad && t.badFolder}>
        <Input required autoFocus value={name} onValue={setName} />
      </Field>
    </FormDialog>
  );
}
