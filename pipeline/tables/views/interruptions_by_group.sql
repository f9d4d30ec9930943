-- A row per group per UTC day. By region, so that a regional group stays whole.
-- A group may span several MIGs, so `mig` is given only when all of the row's VMs are in the same one.
SELECT
  day,
  project_id,
  REGEXP_REPLACE(zone, '-[^-]+$', '') AS region,
  IF(COUNT(DISTINCT mig) = 1 AND COUNT(mig) = COUNT(*), MAX(mig), NULL) AS mig,
  COUNT(*) AS vms,
  SUM(host_errors) AS host_errors,
  SUM(terminations) AS terminations,
  SUM(migrations) AS migrations,
  SUM(preemptions) AS preemptions,
  SUM(repairs) AS repairs,
  SUM(incidents) AS incidents,
  SUM(unmeasured_incidents) AS unmeasured_incidents,
  SUM(downtime_seconds) AS downtime_seconds,
  group_name,
  SUM(other_interruptions) AS other_interruptions,
  SUM(planned_incidents) AS planned_incidents,
  SUM(planned_downtime_seconds) AS planned_downtime_seconds,
  SUM(unplanned_downtime_seconds) AS unplanned_downtime_seconds,
  group_id
FROM `${dataset}.interruptions_by_vm`
WHERE group_name IS NOT NULL
GROUP BY day, project_id, region, group_name, group_id
