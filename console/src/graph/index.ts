/** Diagrams of boxes and arrows. Import it only from a lazy page, since React Flow is large. */
export { Flow } from "./Flow";
export { Graph, type GraphEdge, type GraphNode, type GraphProps } from "./Graph";
export { GraphCard, type GraphCardProps } from "./GraphCard";
export { type Direction, layOut, nearest, type Point } from "./layout";
