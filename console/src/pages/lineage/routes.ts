import { page } from "../../app/route";

export const routes = [page("/lineage", () => import("./LineagePage"), "LineagePage")];
