import {
  Background,
  type Edge,
  type Node,
  Panel,
  ReactFlow,
  type ReactFlowProps,
  useReactFlow,
} from "@xyflow/react";
import "@xyflow/react/dist/base.css";
import { Maximize, Minus, Plus } from "lucide-react";
import type { KeyboardEvent } from "react";
import { cx, IconButton } from "../ui";
import css from "./graph.module.css";
import { t } from "./messages";

interface FlowProps<N extends Node, E extends Edge> extends ReactFlowProps<N, E> {
  label: string;
  /** What a screen reader says of the keys on a node. */
  keys?: string;
}

/** React Flow in the console's theme and language, with controls. It needs a `ReactFlowProvider` above it. */
export function Flow<N extends Node, E extends Edge>({
  label,
  keys = t.keys,
  className,
  children,
  onKeyDown,
  ...rest
}: FlowProps<N, E>) {
  const flow = useReactFlow();
  const zoomIn = () => void flow.zoomIn({ duration: 120 });
  const zoomOut = () => void flow.zoomOut({ duration: 120 });
  const fit = () => void flow.fitView({ padding: 32, maxZoom: 1, duration: 160 });
  const press = (event: KeyboardEvent<HTMLDivElement>) => {
    const zooms: Record<string, () => void> = { "+": zoomIn, "=": zoomIn, "-": zoomOut, "0": fit };
    if (!event.ctrlKey && !event.metaKey) zooms[event.key]?.();
    onKeyDown?.(event);
  };
  return (
    <ReactFlow<N, E>
      aria-label={label}
      className={cx(css.flow, className)}
      minZoom={0.1}
      maxZoom={1.75}
      zoomOnDoubleClick={false}
      // These listen to the whole page, and would take keys from its forms.
      deleteKeyCode={null}
      panActivationKeyCode={null}
      proOptions={{ hideAttribution: true }}
      ariaLabelConfig={{
        "node.a11yDescription.default": keys,
        "node.a11yDescription.keyboardDisabled": keys,
        "node.a11yDescription.ariaLiveMessage": ({ x, y }) => t.moved(x, y),
        "edge.a11yDescription.default": t.edgeKeys,
      }}
      onKeyDown={press}
      {...rest}
    >
      <Background gap={16} />
      <Panel position="bottom-right" role="group" aria-label={t.view} className={css.controls}>
        <IconButton small icon={Plus} label={t.zoomIn} onClick={zoomIn} />
        <IconButton small icon={Minus} label={t.zoomOut} onClick={zoomOut} />
        <IconButton small icon={Maximize} label={t.fit} onClick={fit} />
      </Panel>
      {children}
    </ReactFlow>
  );
}
