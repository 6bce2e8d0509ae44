{{ config(
    materialized='incremental', incremental_strategy='merge', unique_key='order_id',
    on_schema_change='sync_all_columns'
) }}

select
    order_id, amount, updated_at,
    {% if var('reshaped', false) %}
    cast(city_id as text) as city_id, amount * 2 as doubled, upper(status) as shouted
    {% else %}
    city_id, status
    {% endif %}
from {{ ref('stg_orders') }}
{% if is_incremental() %}
where updated_at > (select max(updated_at) from {{ this }})
{% endif %}
