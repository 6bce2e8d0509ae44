{#- dbt's cross-database macros, which must give here what they give on PostgreSQL. -#}
{%- set parts = ['year', 'quarter', 'month', 'week', 'day', 'hour', 'minute', 'second'] -%}
with spans as (
    select 1 as id, 'a,b,c' as word, timestamp '2023-12-31 23:59:59' as a, timestamp '2024-01-01 00:00:00' as b
    union all select 2, 'd,é,f', timestamp '2024-03-30 10:30:00', timestamp '2024-03-31 10:00:00'
    union all select 3, ',,', timestamp '2025-01-31 00:00:01', timestamp '1969-03-01 12:00:00'
)
select
    id,
    {%- for part in parts %}
    {{ dbt.datediff('a', 'b', part) }} as {{ part }}s,
    {{ dbt.cast(dbt.date_trunc(part, 'a'), 'text') }} as {{ part }}_start,
    {%- if part != 'quarter' %}
    {{ dbt.cast(dbt.dateadd(part, 'id', 'a'), 'text') }} as {{ part }}s_later,
    {%- endif %}
    {%- endfor %}
    {{ dbt.last_day('b', 'month') }} as month_end,
    {{ dbt.last_day('b', 'quarter') }} as quarter_end,
    {{ dbt.date(2024, 2, 29) }} as leap_day,
    {{ dbt.cast('0.1234567890123', dbt.type_float()) }} as fraction,
    {{ dbt.cast('id', dbt.type_numeric()) }} as exact,
    {{ dbt.hash('word') }} as hashed,
    {{ dbt.concat(['word', dbt.cast_bool_to_text('id > 1')]) }} as joined,
    {{ dbt.split_part('word', "','", 2) }} as second_part,
    {{ dbt.split_part('word', "','", -1) }} as last_part,
    {{ dbt.position("'b'", 'word') }} as place,
    {{ dbt.right(dbt.replace('word', "','", "'-'"), 3) }} as tail,
    {{ dbt.array_concat(dbt.array_append(dbt.array_construct([1, 2]), 'id'), dbt.array_construct([])) }} as numbers,
    (select {{ dbt.listagg('word', "';'", 'order by id desc') }} from spans) as words,
    (select {{ dbt.listagg('word', "';'", 'order by id desc', 2) }} from spans) as two_words,
    (select count(*) from ({{ dbt.date_spine('day', dbt.date(2024, 2, 1), dbt.date(2024, 3, 1)) }}) spine) as days_listed
from spans
order by id
