import { useMemo } from "react";
import { CopyButton, Drawer, Inline, Muted, Spacer } from "../ui";
import type { GridColumn } from "./data";
import css from "./Grid.module.css";
import { indentJson } from "./indent";
import { t } from "./messages";

export interface CellViewerProps {
  column: GridColumn;
  /** As the grid numbers it. */
  rowNumber: number;
  text: string | null;
  onClose: () => void;
}

/** The whole of one value. */
export function CellViewer({ column, rowNumber, text, onClose }: CellViewerProps) {
  const shown = useMemo(() => text && (indentJson(text) ?? text), [text]);
  return (
    <Drawer title={column.name} description={t.cellOf(rowNumber, column.type)} onClose={onClose}>
      <pre className={css.whole}>
        {shown || <span className={css.absent}>{text === null ? "NULL" : t.emptyText}</span>}
      </pre>
      {text !== null && (
        <Inline>
          {column.kind === "text" && <Muted small>{t.characters([...text].length)}</Muted>}
          <Spacer />
          <CopyButton text={text} />
        </Inline>
      )}
    </Drawer>
  );
}
