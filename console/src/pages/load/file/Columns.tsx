import { CircleCheck } from "lucide-react";
import { useMemo } from "react";
import { gridOfRows, ResultGrid } from "../../../grid";
import { words } from "../../../i18n";
import { Badge, Card, DataTable, Empty, Input, Muted, Segmented, Select, useSearchParam } from "../../../ui";
import { BadRows } from "../BadRows";
import { t as common } from "../messages";
import css from "./file.module.css";
import type { SettingsProps } from "./FormatOptions";
import { t } from "./messages";
import { type Adjustment, isFlat, type Mapped, TYPES } from "./plan";
import type { Preview } from "./preview";

const DECIMALS = ["DECIMAL(10,2)", "DECIMAL(18,4)", "DECIMAL(38,0)", "DECIMAL(38,10)"];

export interface ColumnsProps extends SettingsProps {
  columns: Mapped[];
  /** With the types that the server guesses, and with those that were chosen. */
  guessed: Preview;
  typed: Preview;
  isNew: boolean;
}

export function Columns({ columns, guessed, typed, isNew, settings, change }: ColumnsProps) {
  const [view, setView] = useSearchParam("view", "columns");
  const adjust = ({ source }: Mapped, some: Adjustment) => {
    const all = new Map(settings.columns);
    change({ columns: [...all.set(source.name, { ...all.get(source.name), ...some })] });
  };
  const examples = useMemo(() => {
    const of = (place: number) => [...new Set(guessed.rows.flatMap((row) => row[place] ?? []))].slice(0, 4);
    return new Map(guessed.columns.map(({ name }, place) => [name, of(place).join(" · ")]));
  }, [guessed]);
  const bad = typed.rejects.length;
  const badIn = ({ source }: Mapped) => typed.rejects.filter(({ column }) => column === source.name).length;
  const kept = columns.filter(({ omitted }) => !omitted);
  return (
    <Card
      flush
      title={t.columnsKept(kept.length, columns.length)}
      description={isNew ? t.typesGuessed : t.matchedByName}
      actions={
        <Segmented
          label={t.view}
          value={view}
          onValue={setView}
          options={[
            { value: "columns", label: t.columns },
            { value: "rows", label: t.firstRows },
            { value: "bad", label: bad ? `${common.badRows} (${bad})` : common.badRows },
          ]}
        />
      }
    >
      {view === "rows" ? (
        <FirstRows columns={kept} preview={typed} />
      ) : view === "bad" ? (
        bad ? (
          <BadRows
            rows={typed.rejects.map(({ line, column, ...rest }) => ({
              ...rest,
              column_name: column,
              place: line === null ? null : common.line(line),
            }))}
          />
        ) : (
          <Empty icon={CircleCheck} tone="success" title={t.noBadRows}>
            {t.noBadRowsWhy}
          </Empty>
        )
      ) : (
        <DataTable
          label={t.columns}
          rows={columns}
          rowKey={({ source }) => source.name}
          empty={<Empty compact title={t.noColumns} />}
          columns={[
            {
              header: t.inFile,
              width: "22%",
              cell: (column) => (
                <label className={css.source}>
                  <input
                    type="checkbox"
                    aria-label={t.include(column.source.name)}
                    checked={!column.omitted}
                    onChange={({ target }) => adjust(column, { omitted: !target.checked })}
                  />
                  {column.source.name}
                </label>
              ),
            },
            {
              header: t.inTable,
              width: 210,
              cell: (column) => (
                <Input
                  mono
                  aria-label={t.nameOf(column.source.name)}
                  disabled={column.omitted}
                  value={column.name}
                  onValue={(name) => adjust(column, { name })}
                />
              ),
            },
            {
              header: words.type,
              width: 180,
              cell: (column) =>
                column.isKnown ? (
                  <code>{column.type}</code>
                ) : (
                  <Select
                    aria-label={t.typeOf(column.source.name)}
                    disabled={column.omitted}
                    value={column.type}
                    onValue={(type) =>
                      adjust(column, { type: type === column.source.type ? undefined : type })
                    }
                    options={[
                      ...new Set([
                        column.source.type,
                        column.type,
                        ...(isFlat(column.source.type) ? [...TYPES, ...DECIMALS] : ["STRING"]),
                      ]),
                    ].sort()}
                  />
                ),
            },
            {
              header: t.examples,
              grow: true,
              cell: (column) => (
                <>
                  {!column.omitted && badIn(column) > 0 && (
                    <Badge tone="danger">{t.unfit(badIn(column))}</Badge>
                  )}{" "}
                  {!column.omitted && !isNew && !column.isKnown && (
                    <Badge tone="warning">{t.notInTable}</Badge>
                  )}{" "}
                  <Muted>{examples.get(column.source.name)}</Muted>
                </>
              ),
            },
          ]}
        />
      )}
    </Card>
  );
}

function FirstRows({ columns, preview }: { columns: Mapped[]; preview: Preview }) {
  const places = columns.map(({ source }) => preview.columns.findIndex(({ name }) => name === source.name));
  const rows = preview.rows.map((row) => places.map((place) => row[place] ?? null));
  return (
    <div className={css.rows}>
      <ResultGrid label={t.firstRows} data={gridOfRows(columns, rows)} />
    </div>
  );
}
