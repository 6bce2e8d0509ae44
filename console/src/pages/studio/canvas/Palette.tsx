import { Plus } from "lucide-react";
import { type ReactNode, useState } from "react";
import { IconButton, Muted, SearchInput } from "../../../ui";
import { blueprintOf, KINDS } from "../kinds";
import { t } from "../messages";
import type { Kind } from "../model/canvas";
import type { Blueprint } from "../model/edit";
import { useTables } from "../tables";
import { TemplateDialog } from "../templates/TemplateDialog";
import { copyOf, useTemplates } from "../templates/useTemplates";
import css from "./canvas.module.css";

/** The type of what is dragged from here: a blueprint, as JSON. */
export const DRAGGED = "application/x-vatn-step";

const BUILT_IN: Kind[] = [
  "source",
  "filter",
  "columns",
  "join",
  "aggregate",
  "deduplicate",
  "mask",
  "sql",
  "python",
  "javascript",
  "target",
];
const MOST_TABLES = 50;

function Section({ title, action, children }: { title: string; action?: ReactNode; children: ReactNode }) {
  return (
    <div role="group" aria-label={title}>
      <div className={css.heading}>
        {title}
        {action}
      </div>
      {children}
    </div>
  );
}

export function Palette({ onAdd }: { onAdd: (blueprint: Blueprint) => void }) {
  const [search, setSearch] = useState("");
  const [isWriting, setWriting] = useState(false);
  const tables = useTables(search, MOST_TABLES);
  const templates = useTemplates().data ?? [];
  const fits = ({ name }: { name: string }) => name.toLowerCase().includes(search.trim().toLowerCase());
  const item = (blueprint: Blueprint, key: string, tip?: string, label = blueprint.name) => {
    const { icon: Icon, tone } = KINDS[blueprint.kind];
    return (
      <button
        key={key}
        type="button"
        draggable
        className={css.item}
        title={tip}
        onClick={() => onAdd(blueprint)}
        onDragStart={({ dataTransfer }) => dataTransfer.setData(DRAGGED, JSON.stringify(blueprint))}
      >
        <Icon size={15} data-tone={tone} />
        <span>{label}</span>
      </button>
    );
  };
  const builtIn = BUILT_IN.map(blueprintOf).filter(fits);
  return (
    <section className={css.palette} aria-label={t.palette}>
      <SearchInput label={t.findStep} value={search} onValue={setSearch} />
      <div className={css.items}>
        {builtIn.length > 0 && (
          <Section title={t.steps}>{builtIn.map((own) => item(own, own.kind, t.kindTips[own.kind]))}</Section>
        )}
        <Section
          title={t.ownOperators}
          action={<IconButton small icon={Plus} label={t.newOperator} onClick={() => setWriting(true)} />}
        >
          {templates
            .filter(fits)
            .map((own) =>
              item(
                { kind: "template", name: own.name, settings: copyOf(own) },
                JSON.stringify([own.owner, own.name]),
                own.description,
              ),
            )}
        </Section>
        <Section title={t.tables}>
          {tables?.map(({ path, name }) =>
            item(
              { kind: "source", name: path.at(-1) ?? name, settings: { table: name } },
              name,
              name,
              path.join("."),
            ),
          )}
          {tables?.length === 0 && <Muted small>{t.noTables}</Muted>}
          {tables?.length === MOST_TABLES && <Muted small>{t.moreTables}</Muted>}
        </Section>
      </div>
      {isWriting && <TemplateDialog onClose={() => setWriting(false)} />}
    </section>
  );
}
