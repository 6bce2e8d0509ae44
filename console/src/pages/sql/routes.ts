import { page } from "../../app/route";

export const routes = [
  page("/sql/saved", () => import("./SavedLink"), "SavedLink"),
  page("/sql/{-$tab}", () => import("./SqlPage"), "SqlPage"),
];
