{{ config(materialized='materialized_view') }}

select status, count(*) as changes from {{ ref('order_log') }} group by status
