-- A row per zone per UTC day, over all projects.
SELECT
  day,
  zone,
  COUNT(*) AS vms,
  SUM(host_errors) AS host_errors,
  SUM(terminations) AS terminations,
  SUM(migrations) AS migrations,
  SUM(preemptions) AS preemptions,
  SUM(repairs) AS repairs,
  SUM(incidents) AS incidents,
  SUM(unmeasured_incidents) AS unmeasured_incidents,
  SUM(downtime_seconds) AS downtime_seconds,
  SUM(other_interruptions) AS other_interruptions,
  SUM(planned_incidents) AS planned_incidents,
  SUM(planned_downtime_seconds) AS planned_downtime_seconds,
  SUM(unplanned_downtime_seconds) AS unplanned_downtime_seconds
FROM `${dataset}.interruptions_by_vm`
GROUP BY day, zone
