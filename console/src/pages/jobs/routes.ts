import { page } from "../../app/route";

// Any word may be a job's name, so the views of all jobs are told apart by the query string.
export const routes = [
  page("/jobs", () => import("./JobsPage"), "JobsPage"),
  page("/jobs/$job", () => import("./JobPage"), "JobPage"),
];
