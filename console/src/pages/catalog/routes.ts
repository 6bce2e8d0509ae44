import { forward, page } from "../../app/route";

export const routes = [
  // One route, so that the tree keeps its focus and its place from page to page.
  page("/catalog/{-$namespace}/{-$table}/{-$tab}", () => import("./CatalogPage"), "CatalogPage"),
  page("/volumes/$namespace/$volume", () => import("./CatalogPage"), "CatalogPage"),
  forward("/volumes", "/catalog"),
];
