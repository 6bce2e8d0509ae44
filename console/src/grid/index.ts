export { type GridColumn, type GridData, gridOfRows } from "./data";
export * from "./ExportMenu";
export * from "./QueryGrid";
export * from "./ResultGrid";
