{{ config(materialized='table', contract={'enforced': true}, grants={'select': ['reader']}) }}

select c.name as city, count(*) as orders, cast(sum(o.amount) as numeric(12, 2)) as amount
from {{ ref('paid') }} o
join {{ ref('cities') }} c on c.city_id = o.city_id
group by c.name
