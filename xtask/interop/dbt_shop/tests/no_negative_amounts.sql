{{ config(store_failures=true) }}

select order_id from {{ ref('stg_orders') }} where amount < 0
