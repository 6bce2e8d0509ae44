CREATE ALERT broken ON FAILED JOB daily TO ops COMMENT 'Call 100';
CREATE ALERT stalled ON STALLED PIPE orders_in TO ops;
CREATE ALERT large TO ops AS SELECT id FROM mart.big WHERE id > 100;
CREATE ALERT CHANNEL ops WITH ('type' = 'webhook', 'url' = 'https://hooks.invalid/100');
CREATE SCALING RULE backlog KEEP queued_tasks AT MOST 100 AFTER '10s';
