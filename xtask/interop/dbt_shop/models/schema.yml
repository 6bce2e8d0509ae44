sources:
  - name: raw
    tables:
      - name: orders
        config:
          loaded_at_field: updated_at
          freshness:
            error_after: { count: 100000, period: day }

models:
  - name: stg_orders
    description: Orders, as they've arrived
    columns:
      - name: order_id
        description: The shop's own number
        data_tests: [unique, not_null]
      - name: status
        data_tests:
          - accepted_values:
              arguments: { values: [open, paid, refunded] }
      - name: city_id
        data_tests:
          - relationships:
              arguments: { to: ref('cities'), field: city_id }
  - name: city_totals
    description: Paid orders by city
    columns:
      - { name: city, data_type: text, description: Its name, constraints: [type: not_null] }
      - { name: orders, data_type: bigint }
      - { name: amount, data_type: "numeric(12,2)" }
  - name: orders_merged
    columns:
      - name: order_id
        data_tests: [unique]

unit_tests:
  - name: the_city_with_the_most_is_on_top
    model: top_city
    given:
      - input: ref('city_totals')
        rows: [{ city: a, amount: 1.5 }, { city: b, amount: 2.5 }]
    expect:
      rows: [{ city: b }]
