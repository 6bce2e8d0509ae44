import { type Edge, type NodeChangeset, type OnConnectEnd, Panel, useReactFlow } from "@xyflow/react";
import { MousePointerClick, Network, Redo2, Undo2 } from "lucide-react";
import { type DragEvent, type KeyboardEvent, useEffect, useMemo, useRef, useState } from "react";
import { Flow, layOut, type Point } from "../../../graph";
import { Empty, IconButton } from "../../../ui";
import type { Analysis } from "../compile/analyse";
import { t } from "../messages";
import type { Step } from "../model/canvas";
import { type Blueprint, connect, feedersOf, mayConnect, STEP_SIZE } from "../model/edit";
import graphCss from "../../../graph/graph.module.css";
import css from "./canvas.module.css";
import { DRAGGED } from "./Palette";
import { statusOf, type StepNode, StepView } from "./StepNode";
import type { Editing } from "./useCanvas";

export const FIT = { padding: 32, maxZoom: 1 };
const NODE_TYPES = { step: StepView };
const GRID: [number, number] = [8, 8];

interface BoardProps {
  editing: Editing;
  analysis: Analysis;
  selected?: Step;
  onSelect: (id: string | null) => void;
  onAdd: (blueprint: Blueprint, at: Point) => void;
  onRemove: (id: string) => void;
}

function edgesOf(steps: readonly Step[]): Edge[] {
  return steps.flatMap((step) =>
    feedersOf(steps, step).flatMap((feeder, port) =>
      feeder
        ? [
            {
              id: `${step.id}-${port}`,
              source: feeder.id,
              target: step.id,
              targetHandle: String(port),
              ariaLabel: t.connection(feeder.name, step.name),
            },
          ]
        : [],
    ),
  );
}

export function Board({
  editing: {
    canvas: { steps },
    change,
    undo,
    redo,
  },
  analysis,
  selected,
  onSelect,
  onAdd,
  onRemove,
}: BoardProps) {
  const flow = useReactFlow();
  const frame = useRef<HTMLDivElement>(null);
  const [fitsAtFirst] = useState(steps.length > 0);
  const [dragged, setDragged] = useState<(Point & { id: string }) | null>(null);
  const [edgeId, setEdgeId] = useState<string>();
  // A notice may come late and take some of the room. Until the user touches the canvas, it is fitted again.
  const isTouched = useRef(!fitsAtFirst);
  const touch = () => void (isTouched.current = true);
  useEffect(() => {
    const observer = new ResizeObserver(
      () => isTouched.current || requestAnimationFrame(() => void flow.fitView(FIT)),
    );
    if (frame.current) observer.observe(frame.current);
    return () => observer.disconnect();
  }, [flow]);

  const nodes = useMemo(
    () =>
      steps.map((step): StepNode => {
        const [{ x, y }, finding] = [dragged?.id === step.id ? dragged : step, analysis.get(step.id)];
        return {
          id: step.id,
          type: "step",
          position: { x, y },
          ...STEP_SIZE,
          measured: STEP_SIZE,
          data: { step, finding },
          selected: step.id === selected?.id,
          ariaLabel: `${step.name}: ${statusOf(step, finding)}`,
          domAttributes: { "aria-roledescription": t.kinds[step.kind] },
        };
      }),
    [steps, analysis, dragged, selected?.id],
  );
  const edges = useMemo(
    () => edgesOf(steps).map((edge) => ({ ...edge, selected: edge.id === edgeId })),
    [steps, edgeId],
  );

  const link = (from: string, to: string, port: number) =>
    change((canvas) => ({ steps: connect(canvas.steps, from, to, port) }));
  const place = (placeOf: (step: Step) => Point | undefined, topic?: string) =>
    change((canvas) => ({ steps: canvas.steps.map((step) => ({ ...step, ...placeOf(step) })) }), topic);

  const nodesChanged = (changes: NodeChangeset<StepNode>) => {
    for (const { id, position, dragging } of changes.getByType("position")) {
      setDragged(dragging && position ? { id, ...position } : null);
      if (!dragging) place((step) => (step.id === id ? position : undefined), `move ${id}`);
    }
    const choices = changes.getByType("select");
    if (choices.length > 0) onSelect(choices.find((choice) => choice.selected)?.id ?? null);
  };
  /** A connection that is let go anywhere on a step takes its first free port. */
  const connectionEnded: OnConnectEnd = (event, { isValid, fromHandle }) => {
    const { clientX, clientY } =
      "changedTouches" in event ? (event.changedTouches[0] ?? { clientX: 0, clientY: 0 }) : event;
    const id = document.elementFromPoint(clientX, clientY)?.closest<HTMLElement>(".react-flow__node")
      ?.dataset.id;
    const step = steps.find((own) => own.id === id);
    if (isValid || !fromHandle || !step) return;
    if (fromHandle.type === "target") return link(step.id, fromHandle.nodeId, Number(fromHandle.id));
    const feeders = feedersOf(steps, step);
    if (feeders.length > 0) link(fromHandle.nodeId, step.id, Math.max(0, feeders.indexOf(undefined)));
  };
  const drop = (event: DragEvent) => {
    const json = event.dataTransfer.getData(DRAGGED);
    if (!json) return;
    event.preventDefault();
    const { x, y } = flow.screenToFlowPosition({ x: event.clientX, y: event.clientY });
    const snapped = (value: number) => Math.round(value / GRID[0]) * GRID[0];
    onAdd(JSON.parse(json) as Blueprint, {
      x: snapped(x - STEP_SIZE.width / 2),
      y: snapped(y - STEP_SIZE.height / 2),
    });
  };
  const press = ({ key, target }: KeyboardEvent) => {
    if (key !== "Delete" && key !== "Backspace") return;
    const focused =
      (target as Element).closest<HTMLElement>("[data-id]")?.dataset.id ?? edgeId ?? selected?.id;
    const edge = edges.find(({ id }) => id === focused);
    if (edge) link("", edge.target, Number(edge.targetHandle));
    else if (focused) onRemove(focused);
    frame.current?.focus();
  };
  const tidy = () => {
    const { boxes } = layOut(
      steps.map(({ id }) => ({ id, ...STEP_SIZE })),
      edges,
      "down",
      44,
    );
    place(({ id }) => ({ x: boxes.get(id)?.x ?? 0, y: boxes.get(id)?.y ?? 0 }));
    void flow.fitView(FIT);
  };

  return (
    <div
      ref={frame}
      tabIndex={-1}
      className={css.board}
      onKeyDown={press}
      onPointerDownCapture={touch}
      onWheelCapture={touch}
      onDrop={drop}
      onDragOver={(event) => event.dataTransfer.types.includes(DRAGGED) && event.preventDefault()}
    >
      <Flow<StepNode, Edge>
        label={t.canvas}
        keys={t.canvasKeys}
        nodes={nodes}
        edges={edges}
        nodeTypes={NODE_TYPES}
        fitView={fitsAtFirst}
        fitViewOptions={FIT}
        snapToGrid
        snapGrid={GRID}
        connectionRadius={28}
        selectionKeyCode={null}
        multiSelectionKeyCode={null}
        onNodesChange={nodesChanged}
        onEdgesChange={(changes) =>
          setEdgeId(changes.getByType("select").find((choice) => choice.selected)?.id)
        }
        isValidConnection={({ source, target }) => mayConnect(steps, source, target)}
        onConnect={({ source, target, targetHandle }) => link(source, target, Number(targetHandle))}
        onConnectEnd={connectionEnded}
      >
        <Panel position="top-left" className={graphCss.controls}>
          <IconButton small icon={Undo2} label={t.undo} disabled={!undo} onClick={undo} />
          <IconButton small icon={Redo2} label={t.redo} disabled={!redo} onClick={redo} />
          <IconButton small icon={Network} label={t.tidy} disabled={steps.length < 2} onClick={tidy} />
        </Panel>
      </Flow>
      {steps.length === 0 && (
        <div className={css.blank}>
          <Empty icon={MousePointerClick} title={t.blank}>
            {t.blankHint}
          </Empty>
        </div>
      )}
    </div>
  );
}
