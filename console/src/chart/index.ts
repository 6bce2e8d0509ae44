export * from "./Chart";
export { type ChartSpec, suggestChart } from "./spec";
