import { page } from "../../app/route";

export const routes = [page("/quality/{-$tab}", () => import("./QualityPage"), "QualityPage")];
