import { page } from "../../app/route";

export const routes = [
  page("/studio", () => import("./CanvasesPage"), "CanvasesPage"),
  page("/studio/operators", () => import("./templates/TemplatesPage"), "TemplatesPage"),
  page("/studio/canvas/{-$name}", () => import("./canvas/CanvasPage"), "CanvasPage"),
];
