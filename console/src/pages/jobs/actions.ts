import { quoteName } from "../../api";
import type { Statement } from "../../ui";
import { t } from "./messages";

export function pausing(kind: "JOB" | "JOB GROUP" | "ALERT", name: string, pauses: boolean): Statement {
  return {
    sql: `ALTER ${kind} ${quoteName(name)} ${pauses ? "PAUSE" : "RESUME"}`,
    done: (pauses ? t.paused : t.resumed)(name),
  };
}

export function dropping(kind: "JOB" | "ALERT" | "ALERT CHANNEL", name: string, message: string): Statement {
  return {
    sql: `DROP ${kind} ${quoteName(name)}`,
    done: t.dropped(name),
    ask: { title: t.dropTitle(name), message, action: t.drop },
  };
}

export function cancellingAll(job: string): Statement {
  return {
    sql: `CANCEL JOB ${quoteName(job)}`,
    done: t.cancelled,
    ask: { title: t.cancelAllTitle(job), message: t.cancelHint, action: t.cancelRuns },
  };
}
