{{ config(materialized='view', event_time='updated_at') }}

select * from {{ source('raw', 'orders') }}
