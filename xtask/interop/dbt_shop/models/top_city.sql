{{ config(materialized='view') }}

select city from {{ ref('city_totals') }} order by amount desc limit 1
