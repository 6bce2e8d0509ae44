import { page } from "../../app/route";

export const routes = [page("/access/{-$tab}", () => import("./AccessPage"), "AccessPage")];
