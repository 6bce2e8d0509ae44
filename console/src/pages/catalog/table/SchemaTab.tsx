import { CornerDownRight, EyeOff, KeyRound, Pencil, Shield } from "lucide-react";
import { useState } from "react";
import { useRows } from "../../../api";
import { formatBytes, formatNumber, NONE, words } from "../../../i18n";
import { Badge, DataTable, Grid, IconButton, Muted, Stat, Time } from "../../../ui";
import shared from "../catalog.module.css";
import { LabelsDialog } from "../LabelsDialog";
import { TagBadges } from "../looks";
import { t as common } from "../messages";
import { type Field, namesIn } from "./columns";
import { t } from "./messages";
import type { Table } from "./table";
import css from "./table.module.css";

const TAGS = "SELECT column_name, tag, value FROM system.tags WHERE name = $1 AND column_name IS NOT NULL";

interface Classification {
  column_name: string;
  level: string;
  mask: string | null;
  is_inherited: boolean;
  is_dropped: boolean;
}

const dotted = (field: Field) => field.path.join(".");

function Headline({ table: { inventory, facts, type } }: { table: Table }) {
  const figure = (text: string) => (inventory === undefined ? undefined : text);
  if (type === "view" || type === "external table") return null;
  const hasDeletes = Number(facts.get("total-delete-files")) > 0;
  return (
    <Grid min={150}>
      <Stat
        label={hasDeletes ? common.storedRows : common.rows}
        value={figure(formatNumber(inventory?.stored_rows))}
        hint={hasDeletes && t.withDeleted}
      />
      <Stat label={common.size} value={figure(formatBytes(inventory?.size_bytes))} />
      <Stat label={common.changed} value={inventory && <Time at={inventory.changed_at} />} />
      <Stat label={t.reads} value={figure(inventory ? formatNumber(inventory.reads) : NONE)} />
    </Grid>
  );
}

export function SchemaTab({ table }: { table: Table }) {
  const { fields, facts, access, catalog, path, type } = table;
  const tags = useRows<{ column_name: string; tag: string; value: string | null }>(catalog ? null : TAGS, [
    path.join("."),
  ]);
  const levels = useRows<Classification>(
    catalog || type === "view" ? null : `SHOW CLASSIFICATIONS ON ${table.sql}`,
  );
  const [editing, setEditing] = useState<Field | null>(null);

  const key = namesIn(facts.get("Primary key") ?? "");
  const tagsOf = (field: Field): [string, string][] =>
    (tags.data ?? [])
      .filter((row) => row.column_name === dotted(field))
      .map((row) => [row.tag, row.value ?? ""]);
  const levelOf = (field: Field) =>
    levels.data?.find((row) => !row.is_dropped && row.column_name === dotted(field));
  const verdictOf = (field: Field) => access.verdict(`column ${dotted(field)}`);
  const isHidden = (field: Field) => ["denied", "masked"].includes(verdictOf(field) ?? "");
  const isProtected = fields.some((field) => levelOf(field) || isHidden(field));

  return (
    <>
      {!catalog && <Headline table={table} />}
      <DataTable
        label={t.columns}
        rows={fields}
        rowKey={(field) => field.path.join("\n")}
        filter={fields.length > 15 && t.filterColumns}
        columns={[
          {
            header: t.column,
            value: dotted,
            cell: (field) => (
              <span className={css.field} style={{ paddingLeft: Math.max(0, field.depth - 1) * 18 }}>
                {field.depth > 0 && <CornerDownRight size={13} />}
                <span className={shared.cut}>{field.label}</span>
                {key.includes(dotted(field)) && (
                  <Badge tone="warning" icon={KeyRound}>
                    {t.key}
                  </Badge>
                )}
                {field.partitioning && (
                  <Badge tone="accent" tip={field.partitioning}>
                    {t.partition}
                  </Badge>
                )}
              </span>
            ),
          },
          {
            header: words.type,
            value: (field) => field.type,
            cell: (field) => (
              <code>
                {field.type} {!field.nullable && <Muted small>NOT NULL</Muted>}
              </code>
            ),
          },
          {
            header: words.description,
            grow: true,
            wrap: true,
            value: (field) => field.comment,
            cell: (field) => (
              <span className={css.described}>
                {field.comment}
                <TagBadges tags={Object.fromEntries(tagsOf(field))} />
              </span>
            ),
          },
          isProtected && {
            header: t.classification,
            value: (field) => levelOf(field)?.level,
            cell: (field) => {
              const own = levelOf(field);
              return (
                <span className={shared.line}>
                  {own && (
                    <Badge tone="danger" icon={Shield} tip={own.is_inherited ? t.inherited : undefined}>
                      {[own.level, own.mask].filter(Boolean).join(" · ")}
                    </Badge>
                  )}
                  {isHidden(field) && (
                    <Badge icon={EyeOff}>
                      {verdictOf(field) === "masked" ? t.maskedForYou : t.hiddenFromYou}
                    </Badge>
                  )}
                </span>
              );
            },
          },
          access.may("ALTER") && {
            header: words.actions,
            hideHeader: true,
            width: 56,
            cell: (field) =>
              type === "view" && field.depth > 0 ? (
                ""
              ) : (
                <IconButton
                  small
                  icon={Pencil}
                  label={common.describe(dotted(field))}
                  onClick={() => setEditing(field)}
                />
              ),
          },
        ]}
      />
      {editing && (
        <LabelsDialog
          of={{ keyword: type === "view" ? "VIEW" : "TABLE", path, column: editing.path }}
          labels={{ description: editing.comment, tags: tagsOf(editing), layer: "" }}
          onlyDescription={Boolean(catalog)}
          onClose={() => setEditing(null)}
        />
      )}
    </>
  );
}
