import { page } from "../../app/route";

export const routes = [page("/cluster/{-$tab}", () => import("./ClusterPage"), "ClusterPage")];
