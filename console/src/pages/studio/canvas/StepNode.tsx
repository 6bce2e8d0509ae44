import { Handle, type Node, type NodeProps, Position, useUpdateNodeInternals } from "@xyflow/react";
import { CircleAlert, CircleDashed } from "lucide-react";
import { useEffect } from "react";
import { GraphCard } from "../../../graph";
import { errorMessage } from "../../../ui";
import { type Finding, healthOf } from "../compile/analyse";
import { KINDS, summaryOf } from "../kinds";
import { t } from "../messages";
import type { Step } from "../model/canvas";
import { portsOf } from "../model/edit";
import css from "./canvas.module.css";

export type StepNode = Node<{ step: Step; finding?: Finding }>;

export function statusOf(step: Step, finding?: Finding): string {
  return finding?.error ? errorMessage(finding.error) : summaryOf(step) || t.kinds[step.kind];
}

export function StepView({ id, data: { step, finding } }: NodeProps<StepNode>) {
  const [health, ports] = [healthOf(finding), portsOf(step)];
  const measure = useUpdateNodeInternals();
  useEffect(() => measure(id), [measure, id, ports]);
  return (
    <>
      <GraphCard
        icon={KINDS[step.kind].icon}
        tone={KINDS[step.kind].tone}
        title={step.name}
        subtitle={statusOf(step, finding)}
        className={css[health]}
        aside={
          health === "faulty" ? (
            <CircleAlert size={15} data-tone="danger" />
          ) : (
            health === "unfinished" && <CircleDashed size={15} data-tone="warning" />
          )
        }
      />
      {Array.from({ length: ports }, (_, port) => (
        <Handle
          key={port}
          id={String(port)}
          type="target"
          position={Position.Top}
          className={css.port}
          style={{ left: `${(100 * (port + 1)) / (ports + 1)}%` }}
        />
      ))}
      {step.kind !== "target" && <Handle type="source" position={Position.Bottom} className={css.port} />}
    </>
  );
}
