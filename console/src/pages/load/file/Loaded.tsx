import { SquareTerminal, Table2 } from "lucide-react";
import { useEffect, useRef } from "react";
import { joinName, type Summary } from "../../../api";
import { Callout, Card, editorTarget, Inline, LinkButton, Stack, TableLink, tableTarget } from "../../../ui";
import { MOST_REJECTS, Rejects } from "../BadRows";
import { t } from "./messages";
import { rejectsIn } from "./plan";

export interface LoadedProps {
  path: string[];
  summary: Summary;
}

export function Loaded({ path, summary }: LoadedProps) {
  const rows = summary.rows_affected ?? 0;
  const rejects = summary.warnings.map(rejectsIn).find(Boolean);
  const others = summary.warnings.filter((warning) => !rejectsIn(warning));
  // The button that had the focus has gone.
  const top = useRef<HTMLDivElement>(null);
  useEffect(() => top.current?.querySelector("a")?.focus(), []);
  return (
    <div ref={top} role="status">
      <Stack>
        <Callout
          tone={rows ? "success" : "warning"}
          title={t.loaded(rows, path.join("."))}
          action={
            rows > 0 && (
              <Inline>
                <LinkButton variant="primary" icon={Table2} {...tableTarget(path)}>
                  {t.openTable}
                </LinkButton>
                <LinkButton
                  icon={SquareTerminal}
                  {...editorTarget(`SELECT * FROM ${joinName(path)} LIMIT 100`)}
                >
                  {t.queryIt}
                </LinkButton>
              </Inline>
            )
          }
        >
          {rows ? t.oneCommit : t.noGoodRows}
        </Callout>
        {others.map((warning) => (
          <Callout key={warning} tone="warning">
            {warning}
          </Callout>
        ))}
        {rejects && (
          <Card
            flush
            title={t.setAside(rejects.count)}
            description={rejects.count > MOST_REJECTS ? t.lastShown(MOST_REJECTS) : t.replayLater}
            actions={<TableLink name={rejects.table} tab="sample" />}
          >
            <Rejects table={rejects.table} pipe={null} count={rejects.count} />
          </Card>
        )}
      </Stack>
    </div>
  );
}
