/** The console's only way to the server: the public HTTP API, as the signed-in user. */
export { awaitServer, online } from "./connection";
export * from "./documents";
export * from "./drafts";
export * from "./error";
export {
  type Credential,
  expired,
  type Login,
  login,
  resumeLogin,
  shareLogin,
  signIn,
  signOut,
  useLogin,
} from "./login";
export * from "./live";
export * from "./names";
export * from "./queries";
export * from "./request";
export { type Result, type ResultColumn, rowsOf, type Summary } from "./result";
export * from "./rights";
export * from "./session";
export * from "./sql";
export * from "./store";
export * from "./suggestions";
export type { ColumnKind, Value } from "./values";
