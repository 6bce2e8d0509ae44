import { page } from "../../app/route";

export const routes = [
  page("/reports", () => import("./ReportsPage"), "ReportsPage"),
  page("/reports/$owner/$name/{-$mode}", () => import("./ReportPage"), "ReportPage"),
];
