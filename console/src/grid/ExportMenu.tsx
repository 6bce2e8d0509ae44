import { Download, Square } from "lucide-react";
import { useState } from "react";
import { saveBlob } from "../api";
import { Button, Menu, toast } from "../ui";
import type { GridData } from "./data";
import { type ExportFormat, exportRows } from "./export";
import { t } from "./messages";

export interface ExportMenuProps {
  /** The file's, without its ending. */
  name: string;
  /** The whole result, in one part or as `streamSql` gives it. */
  parts: (signal: AbortSignal) => Iterable<GridData> | AsyncIterable<GridData>;
  iconOnly?: boolean;
}

/** Nothing is saved unless all the rows arrive. */
export function ExportMenu({ name, parts, iconOnly }: ExportMenuProps) {
  const [running, setRunning] = useState<{ rows: number; stop: () => void }>();
  async function save(format: ExportFormat) {
    const stopping = new AbortController();
    const report = (rows: number) => {
      stopping.signal.throwIfAborted();
      setRunning({ rows, stop: () => stopping.abort() });
    };
    try {
      report(0);
      saveBlob(await exportRows(parts(stopping.signal), format, report), `${name}.${format}`);
    } catch (error) {
      toast.error(error);
    }
    setRunning(undefined);
  }
  if (running) {
    return (
      <Button small variant="ghost" icon={Square} onClick={running.stop}>
        {t.stopExport(running.rows)}
      </Button>
    );
  }
  const items = (["csv", "json"] as const).map((format) => ({
    label: t.exportAs(format.toUpperCase()),
    onSelect: () => void save(format),
  }));
  return (
    <Menu small variant="ghost" icon={Download} label={t.export} items={items}>
      {!iconOnly && t.export}
    </Menu>
  );
}
