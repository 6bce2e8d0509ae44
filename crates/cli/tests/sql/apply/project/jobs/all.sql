USE mart;
CREATE JOB verify AFTER daily AS SELECT count(*) FROM days;
CREATE JOB daily IN GROUP nightly SCHEDULE '0 2 * * *' AS $$
  DELETE FROM days WHERE day = CAST(:window_start AS DATE);
  INSERT INTO days SELECT CAST(:window_start AS DATE), sum(amount) * 100 FROM ods.orders
  WHERE placed >= :window_start AND placed < :window_end
$$;
CREATE JOB watcher ON CHANGE OF days LANGUAGE JAVASCRIPT AS $$ log('it\'s changed; ' + 100) $$;
CREATE JOB GROUP nightly WITH ('concurrency' = '100');
