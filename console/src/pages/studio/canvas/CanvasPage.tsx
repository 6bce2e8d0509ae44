import { ReactFlowProvider } from "@xyflow/react";
import { FileQuestionMark } from "lucide-react";
import { useMemo } from "react";
import { readDraft, useDocument } from "../../../api";
import { Empty, Page, QueryState, useParam, useSearchParam } from "../../../ui";
import { t } from "../messages";
import { CANVAS_KIND, emptyCanvas, parseCanvas } from "../model/canvas";
import { draftKey } from "./useCanvas";
import { Workbench } from "./Workbench";

export function CanvasPage() {
  const name = useParam("name");
  const [owner] = useSearchParam("owner");
  const query = useDocument(CANVAS_KIND, name || null, owner || undefined);
  const stored = query.data ?? null;
  const body = stored?.body;
  const document = useMemo(
    () => (body === undefined ? { canvas: emptyCanvas(), published: null } : parseCanvas(body)),
    [body],
  );
  const key = draftKey(name, stored?.is_own ? undefined : owner || undefined);
  // Unsaved work outlives its document.
  if (document && (!name || stored || (query.isSuccess && readDraft(key)))) {
    return (
      <ReactFlowProvider key={key}>
        <Workbench name={name} draftKey={key} stored={stored} document={document} />
      </ReactFlowProvider>
    );
  }
  return (
    <Page title={name} crumbs={[{ label: t.studio, to: "/studio" }]}>
      <QueryState
        query={query}
        empty={
          <Empty icon={FileQuestionMark} title={t.noSuchCanvas}>
            {t.noSuchCanvasHint}
          </Empty>
        }
      >
        {() => (
          <Empty icon={FileQuestionMark} tone="warning" title={t.unreadable}>
            {t.unreadableHint}
          </Empty>
        )}
      </QueryState>
    </Page>
  );
}
