CREATE JOB demo_top_riders
WITH ('comment' = 'vatn.demo')
AS $$
CREATE OR REPLACE TABLE demo.top_riders AS
WITH step_orders AS (
  SELECT *
  FROM demo.orders
),
step_completed AS (
  SELECT *
  FROM step_orders
  WHERE order_status = 'completed'
),
step_spent_by_rider AS (
  SELECT rider_id, count(*) AS rides, sum(order_amount) AS spent
  FROM step_completed
  GROUP BY 1
),
step_riders AS (
  SELECT rider_id, name, phone, city_id
  FROM demo.riders
),
step_hide_who_they_are AS (
  SELECT * REPLACE (
    CASE WHEN length(name) > 1 THEN concat(left(name, 1), repeat('*', length(name) - 1), right(name, 0)) ELSE repeat('*', length(name)) END AS name,
    CASE WHEN length(phone) >= 11 THEN CASE WHEN length(phone) > 7 THEN concat(left(phone, 3), repeat('*', length(phone) - 7), right(phone, 4)) ELSE repeat('*', length(phone)) END ELSE CASE WHEN length(phone) > 2 THEN concat(left(phone, 0), repeat('*', length(phone) - 2), right(phone, 2)) ELSE repeat('*', length(phone)) END END AS phone
  )
  FROM step_riders
),
step_with_their_city AS (
  SELECT l.rider_id, l.rides, l.spent, r.name, r.phone, r.city_id
  FROM step_spent_by_rider AS l
  INNER JOIN step_hide_who_they_are AS r ON l.rider_id = r.rider_id
),
step_top_five AS (
  WITH input AS (SELECT * FROM step_with_their_city)
  SELECT *
  FROM input
  QUALIFY rank() OVER (
    PARTITION BY city_id
    ORDER BY spent DESC
  ) <= 5
)
SELECT *
FROM step_top_five;
$$
