import { useNavigate } from "@tanstack/react-router";
import { Bookmark, LayoutDashboard, Plus, Settings2, SquareTerminal, Type } from "lucide-react";
import { useMemo, useState } from "react";
import { DOCUMENTS, dropDocument, type LakeDocument, refresh, useAction, useDraft } from "../../api";
import { words } from "../../i18n";
import {
  Badge,
  Button,
  confirm,
  confirmDiscard,
  Empty,
  Field,
  Input,
  Menu,
  Muted,
  Page,
  Stack,
  useDebounced,
} from "../../ui";
import { ParameterBar } from "../sql/ParameterBar";
import type { Parameter } from "../sql/parameters";
import { readQuery } from "../sql/query";
import { NameDialog, type Naming, saveOrAsk } from "../sql/saving";
import { t } from "./messages";
import { PickSaved } from "./PickSaved";
import {
  newTile,
  readReport,
  type Report,
  REPORT_KIND,
  reportBody,
  reportTarget,
  type Tile,
  usedParameters,
  withTile,
} from "./report";
import { TileDialog } from "./TileDialog";
import { TileGrid } from "./TileGrid";

export const CRUMBS = [{ label: t.title, to: "/reports" }];
/** How long a parameter's value must stay before the tiles are asked again. */
export const TYPING_MS = 350;
export const draftKey = (name: string) => `report.${name}`;

interface Draft extends Naming {
  report: Report;
  /** That of the document when the editing began. */
  version: number;
  /** The tile whose dialog is open. */
  open?: Tile;
}

function DetailsDialog({
  draft,
  onChange,
  onClose,
}: {
  draft: Draft;
  onChange: (part: Partial<Draft>) => void;
  onClose: () => void;
}) {
  const [description, setDescription] = useState(draft.report.description);
  const apply = (naming: Naming) => (onChange({ ...naming, report: { ...draft.report, description } }), true);
  return (
    <NameDialog title={t.details} submitLabel={t.apply} initial={draft} onSubmit={apply} onClose={onClose}>
      <Field label={words.description}>
        <Input value={description} onValue={setDescription} />
      </Field>
    </NameDialog>
  );
}

export function ReportEditor({ document }: { document: LakeDocument }) {
  const saved = useMemo((): Draft => {
    const { name, shared, version, body } = document;
    return { name, shared, version, report: readReport(body) };
  }, [document]);
  const [draft, setDraft, discard] = useDraft(draftKey(document.name), saved);
  const [dialog, setDialog] = useState<"details" | "saved">();
  const navigate = useNavigate();
  const { report, open } = draft;
  const parameters = useMemo(() => usedParameters(report), [report]);
  // A new parameter counts at once, and a new value once it has been typed.
  const earlier = useDebounced(parameters, TYPING_MS);
  const settled = parameters.map((one) => earlier.find(({ name }) => name === one.name) ?? one);
  const change = (part: Partial<Draft>) => setDraft((last) => ({ ...last, ...part }));
  const define = (changed: Parameter) =>
    change({
      report: { ...report, parameters: parameters.map((old) => (old.name === changed.name ? changed : old)) },
    });

  const save = useAction(
    async () => {
      const { name, shared } = draft;
      const isRenamed = name !== document.name;
      const version = await saveOrAsk({
        kind: REPORT_KIND,
        name,
        shared,
        body: reportBody(report),
        version: isRenamed ? 0 : draft.version,
      });
      if (version === undefined) return;
      // What another window has saved under the old name meanwhile stays.
      if (isRenamed && draft.version === document.version) await dropDocument(REPORT_KIND, document.name);
      if (!isRenamed) await refresh(DOCUMENTS);
      discard();
      await navigate({ ...reportTarget({ owner: document.owner, name }), replace: true });
    },
    { outdates: DOCUMENTS },
  );

  async function leave() {
    const isChanged =
      draft.name !== saved.name ||
      draft.shared !== saved.shared ||
      reportBody(report) !== reportBody(saved.report);
    if (isChanged && !(await confirm({ title: t.askDiscard, message: t.discards, action: t.discard })))
      return;
    discard();
    await navigate({ ...reportTarget(document), replace: true });
  }

  async function closeTile(tile: Tile) {
    const before = report.tiles.find(({ id }) => id === tile.id);
    const isChanged = before
      ? JSON.stringify(tile) !== JSON.stringify(before)
      : (tile.sql + tile.text).trim() !== "";
    if (!isChanged || (await confirmDiscard())) change({ open: undefined });
  }

  const adding = (
    <Menu
      label={t.addTile}
      icon={Plus}
      items={[
        { label: t.fromSaved, icon: Bookmark, onSelect: () => setDialog("saved") },
        {
          label: t.fromSql,
          icon: SquareTerminal,
          onSelect: () => change({ open: { ...newTile(report, "", readQuery({})), kind: "chart" } }),
        },
        { label: t.addText, icon: Type, onSelect: () => change({ open: newTile(report) }) },
      ]}
    >
      {t.addTile}
    </Menu>
  );
  const actions = (
    <>
      {adding}
      <Button icon={Settings2} onClick={() => setDialog("details")}>
        {t.details}
      </Button>
      <Button onClick={() => void leave()}>{words.cancel}</Button>
      <Button variant="primary" busy={save.isPending} onClick={() => save.mutate()}>
        {words.save}
      </Button>
    </>
  );
  return (
    <Page
      title={draft.name}
      crumbs={CRUMBS}
      badges={
        <Badge dot tone="warning">
          {t.editing}
        </Badge>
      }
      description={report.description}
      actions={actions}
    >
      {parameters.length > 0 && (
        <Stack gap={1}>
          <ParameterBar canDefine parameters={parameters} onChange={define} />
          <Muted small>{t.defaults}</Muted>
        </Stack>
      )}
      {report.tiles.length > 0 ? (
        <TileGrid
          report={report}
          parameters={settled}
          editing={{ onChange: (report) => change({ report }), onEdit: (open) => change({ open }) }}
        />
      ) : (
        <Empty icon={LayoutDashboard} title={t.empty} action={adding}>
          {t.emptyNote}
        </Empty>
      )}
      {dialog === "details" && (
        <DetailsDialog draft={draft} onChange={change} onClose={() => setDialog(undefined)} />
      )}
      {dialog === "saved" && (
        <PickSaved
          onClose={() => setDialog(undefined)}
          onPick={(title, query) => {
            change({ report: withTile(report, newTile(report, title, query), query.parameters) });
            setDialog(undefined);
          }}
        />
      )}
      {open && (
        <TileDialog
          tile={open}
          isNew={!report.tiles.some(({ id }) => id === open.id)}
          parameters={parameters}
          onChange={(open) => change({ open })}
          onApply={(tile) => change({ report: withTile(report, tile), open: undefined })}
          onClose={() => void closeTile(open)}
        />
      )}
    </Page>
  );
}
