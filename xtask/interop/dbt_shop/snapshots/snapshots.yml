snapshots:
  - name: orders_by_time
    relation: source('raw', 'orders')
    config: { unique_key: order_id, strategy: timestamp, updated_at: updated_at }
  - name: orders_by_status
    relation: source('raw', 'orders')
    config: { unique_key: order_id, strategy: check, check_cols: [status], hard_deletes: invalidate }
