import { Play } from "lucide-react";
import { useMemo, useState } from "react";
import { suggestChart } from "../../chart";
import { ChartOptions } from "../../chart/ChartOptions";
import { missingColumns } from "../../chart/spec";
import { Editor } from "../../editor";
import { Button, Field, FormDialog, Inline, Input, Segmented, Spacer, Textarea } from "../../ui";
import { NamespaceSelect } from "../sql/NamespaceSelect";
import type { Parameter } from "../sql/parameters";
import { t } from "./messages";
import { fitted, type Tile } from "./report";
import css from "./Reports.module.css";
import { TileBody } from "./TileBody";
import { useTileQuery } from "./tileQuery";

export interface TileDialogProps {
  tile: Tile;
  isNew: boolean;
  parameters: Parameter[];
  onChange: (tile: Tile) => void;
  onApply: (tile: Tile) => void;
  onClose: () => void;
}

const KINDS = [
  { value: "chart", label: t.chart },
  { value: "table", label: t.table },
] as const;

export function TileDialog({ tile, isNew, parameters, onChange, onApply, onClose }: TileDialogProps) {
  const [previewed, setPreviewed] = useState(tile.sql);
  const { query, wrong } = useTileQuery({ sql: previewed, namespace: tile.namespace }, parameters);
  const { data } = query;
  const chart = useMemo(
    () =>
      data && (!tile.chart || missingColumns(tile.chart, data).length > 0) ? suggestChart(data) : tile.chart,
    [data, tile.chart],
  );
  const change = (part: Partial<Tile>) => onChange({ ...tile, ...part });
  const preview = () => (previewed === tile.sql ? void query.refetch() : setPreviewed(tile.sql));
  const isText = tile.kind === "text";
  return (
    <FormDialog
      size={isText ? "medium" : "large"}
      title={isNew ? t.newTile : t.editTile}
      submitLabel={t.apply}
      disabled={(isText ? tile.text : tile.sql).trim() === ""}
      onSubmit={() => onApply(isNew ? fitted({ ...tile, chart }) : { ...tile, chart })}
      onClose={onClose}
    >
      {isText ? (
        <Field label={t.text} hint={t.textHint}>
          <Textarea autoFocus rows={8} value={tile.text} onValue={(text) => change({ text })} />
        </Field>
      ) : (
        <>
          <Field label={t.tileTitle}>
            <Input autoFocus required value={tile.title} onValue={(title) => change({ title })} />
          </Field>
          <Editor
            complete
            label={t.query}
            minLines={4}
            maxLines={8}
            namespace={tile.namespace}
            value={tile.sql}
            onChange={(sql) => change({ sql })}
            onRun={preview}
          />
          <Inline>
            <Segmented
              label={t.showAs}
              value={tile.kind}
              onValue={(kind) => change({ kind })}
              options={KINDS}
            />
            <Spacer />
            <NamespaceSelect value={tile.namespace} onValue={(namespace) => change({ namespace })} />
            <Button icon={Play} busy={query.isFetching} disabled={tile.sql.trim() === ""} onClick={preview}>
              {t.preview}
            </Button>
          </Inline>
          <div className={css.preview}>
            <TileBody tile={{ ...tile, chart }} query={query} wrong={wrong} />
            {tile.kind === "chart" && data && chart && (
              <div className={css.options}>
                <ChartOptions data={data} spec={chart} onChange={(chart) => change({ chart })} />
              </div>
            )}
          </div>
        </>
      )}
    </FormDialog>
  );
}
