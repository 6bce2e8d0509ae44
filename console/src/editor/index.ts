export * from "./Editor";
