# For servers scraped under the job name vatn. See docs/deploy.md.
groups:
  - name: vatn
    rules:
      - alert: VatnServerDown
        expr: up{job="vatn"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses the scraper's token"

      - alert: VatnStatementsQueue
        expr: vatn_queries_queued > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Statements have waited their turn for ten minutes; see system.queries"

      - alert: VatnStatementsFail
        expr: >
          sum without (state) (rate(vatn_queries_total{state="failed"}[10m]))
          / sum without (state) (rate(vatn_queries_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of statements fail; see system.audit"

      - alert: VatnConnectionsRefused
        expr: increase(vatn_connections_refused_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.door }} door is full; raise --max-connections"

      - alert: VatnPipeFailing
        expr: vatn_pipe_state{state="retrying"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The pipe {{ $labels.pipe }} keeps failing; see system.pipes"

      - alert: VatnSourceLogGrows
        expr: vatn_pipe_retained_log_bytes > 10 * 1024 ^ 3
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "A database holds {{ $value | humanize1024 }}B of log for the pipe {{ $labels.pipe }}"

      - alert: VatnNoWorkers
        expr: vatn_cluster_tasks_queued > 0 and vatn_cluster_slots == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Work waits, and no worker has joined; see system.scaling_events"

      - alert: VatnTasksQueue
        expr: vatn_cluster_tasks_queued > 4 * (vatn_cluster_slots > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The workers have been too few for half an hour; raise --max-workers"

      - alert: VatnWorkersLost
        expr: increase(vatn_cluster_workers_lost_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Workers die without draining; see system.workers, and their memory limits"

      - alert: VatnWorkersRefused
        expr: increase(vatn_cluster_workers_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A worker was refused, for its token or its version; see the server's log"

      - alert: VatnCacheDiskErrors
        expr: increase(vatn_cache_disk_errors_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A cache's disk is full or damaged, so more is read from the store"
