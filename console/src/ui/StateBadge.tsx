import { language } from "../i18n";
import { Badge, type Tone } from "./Badge";

/** The states that system tables give runs, statements, checks, requests and workers: a tone, and the Chinese. */
const STATES = new Map<string, [Tone, string]>(
  Object.entries({
    active: ["success", "在线"],
    allowed: ["success", "允许"],
    approved: ["success", "已批准"],
    cancelled: ["neutral", "已取消"],
    denied: ["danger", "已拒绝"],
    draining: ["warning", "正在下线"],
    empty: ["neutral", "未填充"],
    expired: ["neutral", "已过期"],
    failed: ["danger", "失败"],
    firing: ["danger", "告警中"],
    fresh: ["success", "最新"],
    fruitless: ["warning", "无效果"],
    held: ["warning", "受阻"],
    idle: ["neutral", "空闲"],
    interrupted: ["warning", "已中断"],
    lapsed: ["neutral", "已到期"],
    late: ["warning", "延迟"],
    left: ["neutral", "已退出"],
    lost: ["danger", "失联"],
    masked: ["purple", "已脱敏"],
    new: ["neutral", "新建"],
    ok: ["success", "正常"],
    passed: ["success", "通过"],
    paused: ["neutral", "已暂停"],
    pending: ["warning", "待处理"],
    planned: ["accent", "将运行"],
    quarantined: ["purple", "已隔离"],
    queued: ["accent", "排队中"],
    recovering: ["accent", "恢复中"],
    refused: ["danger", "被拒绝"],
    rejected: ["danger", "已拦截"],
    revoked: ["neutral", "已撤销"],
    running: ["accent", "运行中"],
    sent: ["success", "已发送"],
    skipped: ["neutral", "已跳过"],
    stale: ["warning", "已过时"],
    succeeded: ["success", "成功"],
    unanswered: ["neutral", "未答复"],
    unknown: ["neutral", "未知"],
    waiting: ["purple", "等待上游"],
    warned: ["warning", "已警告"],
    withdrawn: ["neutral", "已撤回"],
  } satisfies Record<string, [Tone, string]>),
);

export function stateTone(state: string): Tone {
  return STATES.get(state)?.[0] ?? "neutral";
}

export function stateLabel(state: string): string {
  const english = state === "ok" ? "OK" : state.charAt(0).toUpperCase() + state.slice(1);
  return (language === "zh" && STATES.get(state)?.[1]) || english;
}

/** The options of a `Select` or a `Segmented`. */
export function stateOptions(states: readonly string[]): { value: string; label: string }[] {
  return states.map((value) => ({ value, label: stateLabel(value) }));
}

export function StateBadge({ state, tip }: { state: string; tip?: string | null }) {
  return (
    <Badge dot tone={stateTone(state)} tip={tip ?? undefined}>
      {stateLabel(state)}
    </Badge>
  );
}
