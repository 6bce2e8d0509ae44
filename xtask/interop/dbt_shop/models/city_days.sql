{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key=['city_id', 'day']) }}

select city_id, day, count(*) as orders, sum(amount) as amount
from {{ ref('stg_orders') }}
{% if is_incremental() %}
where day >= (select max(day) from {{ this }})
{% endif %}
group by city_id, day
