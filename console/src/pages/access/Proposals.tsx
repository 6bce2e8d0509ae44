import { Check } from "lucide-react";
import { useState } from "react";
import { onClause, type Securable, useObjectNames, useRows } from "../../api";
import { words } from "../../i18n";
import { Checkbox, DataTable, Empty, Field, QueryState, Select, StatementDialog } from "../../ui";
import { t, typeLabel } from "./messages";
import { LevelBadge } from "./parts";

interface Proposal {
  table_name: string;
  column_name: string;
  looks_like: string;
  evidence: string;
  level: string;
  mask: string;
  statement: string;
}

/** Samples a table, or a namespace that the user chooses, and classifies the columns that they agree are personal. */
export function ProposalsDialog({ table, onClose }: { table?: string; onClose: () => void }) {
  const namespaces = useObjectNames(table ? null : "namespace");
  const [namespace, setNamespace] = useState("");
  const [declined, setDeclined] = useState<string[]>([]);
  const object: Securable = table ? { type: "table", name: table } : { type: "namespace", name: namespace };
  const proposals = useRows<Proposal>(
    object.name ? `PROPOSE CLASSIFICATIONS FOR ${onClause(object)}` : null,
    [],
    {
      staleTime: 60_000,
    },
  );
  const chosen = (proposals.data ?? []).filter(({ statement }) => !declined.includes(statement));
  const choice = ({ table_name, column_name, statement }: Proposal) => (
    <Checkbox
      label={table ? column_name : `${table_name}.${column_name}`}
      checked={!declined.includes(statement)}
      onValue={(on) =>
        setDeclined(on ? declined.filter((other) => other !== statement) : [...declined, statement])
      }
    />
  );
  return (
    <StatementDialog
      size="large"
      title={t.findPersonal}
      description={t.findPersonalHint}
      submitLabel={t.classifyChosen(chosen.length)}
      sql={chosen.length ? chosen.map(({ statement }) => `${statement};`).join("\n") : null}
      done={words.saved}
      onClose={onClose}
    >
      {!table && (
        <Field label={typeLabel("namespace")}>
          <Select value={namespace} onValue={setNamespace} placeholder="" options={namespaces} />
        </Field>
      )}
      {object.name && (
        <QueryState
          query={proposals}
          compact
          empty={<Empty compact icon={Check} tone="success" title={t.nothingPersonal} />}
        >
          {(rows) => (
            <DataTable
              label={t.findPersonal}
              rows={rows}
              maxHeight={280}
              columns={[
                { header: t.column, cell: choice },
                { header: t.looksLike, value: (row) => row.looks_like },
                { header: t.evidence, grow: true, value: (row) => row.evidence },
                { header: t.level, cell: (row) => <LevelBadge level={row.level} /> },
                { header: t.mask, cell: (row) => <code>{row.mask}</code> },
              ]}
            />
          )}
        </QueryState>
      )}
    </StatementDialog>
  );
}
