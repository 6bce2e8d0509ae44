import { page } from "../../app/route";

export const routes = [
  page("/load", () => import("./file/FilePage"), "FilePage"),
  page("/load/pipe", () => import("./forms/PipeForm"), "PipeForm"),
  page("/load/catalog", () => import("./forms/CatalogForm"), "CatalogForm"),
  page("/pipes", () => import("./pipes/PipesPage"), "PipesPage"),
  page("/pipes/$pipe/{-$tab}", () => import("./pipes/PipePage"), "PipePage"),
];
