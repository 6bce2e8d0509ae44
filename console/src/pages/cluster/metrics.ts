/** What `/metrics` tells of the server that the console talks to. */
export interface ServerFigures {
  version?: string;
  uptimeMs?: number;
  memoryBytes?: number;
  running: number;
  queued: number;
  ended: number;
  failed: number;
  connections: number;
  /** Whether it listens for workers. */
  takesWorkers: boolean;
}

export function parseMetrics(text: string): ServerFigures {
  const samples = [...text.matchAll(/^(\w+)(\{.*\})? (\S+)$/gm)].map(([, name, labels = "", value]) => ({
    name,
    labels,
    value: Number(value),
  }));
  const named = (name: string) => samples.filter((sample) => sample.name === name);
  const total = (name: string, label = "") =>
    named(name).reduce((sum, { labels, value }) => sum + (labels.includes(label) ? value : 0), 0);
  const uptime = named("vatn_uptime_seconds")[0]?.value;
  return {
    version: /version="([^"]*)"/.exec(named("vatn_build_info")[0]?.labels ?? "")?.[1],
    uptimeMs: uptime && uptime * 1000,
    memoryBytes: named("process_resident_memory_bytes")[0]?.value,
    running: total("vatn_queries_running"),
    queued: total("vatn_queries_queued"),
    ended: total("vatn_queries_total"),
    failed: total("vatn_queries_total", 'state="failed"'),
    connections: total("vatn_connections"),
    takesWorkers: named("vatn_cluster_workers").length > 0,
  };
}
