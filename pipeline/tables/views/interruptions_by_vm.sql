-- A row per VM per UTC day on which it was interrupted. Downtime counts on the day that it began.
-- A VM goes by its name, since a repair may change its id.
-- Its group is that of a row that looked the VM up, if there is one: those rows have a count of GPUs.
WITH facts AS (
  SELECT
    DATE(event_time) AS day, project_id, zone, instance_name, mig, group_name, group_id, gpus,
    kind, CAST(NULL AS FLOAT64) AS seconds_down, FALSE AS is_planned
  FROM `${dataset}.current_events`
  WHERE NOT simulated AND kind IN ('host_error', 'terminate', 'migrate', 'preempted', 'mig_repair', 'interrupted')
  UNION ALL
  SELECT
    DATE(started_at) AS day, project_id, zone, instance_name, mig, group_name, group_id, gpus,
    'incident' AS kind, downtime_seconds AS seconds_down, COALESCE(planned, FALSE) AS is_planned
  FROM `${dataset}.current_incidents`
  WHERE NOT simulated
)
SELECT
  day,
  project_id,
  zone,
  instance_name,
  MAX(mig) AS mig,
  COUNTIF(kind = 'host_error') AS host_errors,
  COUNTIF(kind = 'terminate') AS terminations,
  COUNTIF(kind = 'migrate') AS migrations,
  COUNTIF(kind = 'preempted') AS preemptions,
  COUNTIF(kind = 'mig_repair') AS repairs,
  COUNTIF(kind = 'incident') AS incidents,
  COUNTIF(kind = 'incident' AND seconds_down IS NULL) AS unmeasured_incidents,
  COALESCE(SUM(seconds_down), 0) AS downtime_seconds,
  COALESCE(MAX(IF(gpus IS NULL, NULL, group_name)), MAX(group_name)) AS group_name,
  COUNTIF(kind = 'interrupted') AS other_interruptions,
  COUNTIF(is_planned) AS planned_incidents,
  COALESCE(SUM(IF(is_planned, seconds_down, 0)), 0) AS planned_downtime_seconds,
  COALESCE(SUM(IF(is_planned, 0, seconds_down)), 0) AS unplanned_downtime_seconds,
  COALESCE(MAX(IF(gpus IS NULL, NULL, group_id)), MAX(group_id)) AS group_id
FROM facts
GROUP BY day, project_id, zone, instance_name
