-- Each incident once, as it stands now. One that turned out to be part of another is left out.
WITH latest AS (
  SELECT *
  FROM ${source} AS revisions
  QUALIFY
    ROW_NUMBER() OVER (
      PARTITION BY incident_id
      ORDER BY revision DESC, policy_known DESC, updated_at DESC, planned DESC NULLS LAST, physical_host NULLS LAST
    ) = 1
    AND end_reason IS DISTINCT FROM 'merged'
),
-- One run may store a failure and another its restart, as with two exports or a drained job. Neither run ends
-- the incident, so the events do. Its downtime stays unknown, since the time between may have no data.
evidence AS (
  SELECT
    incident_id, kind, event_time AS seen_at,
    CASE
      WHEN kind = 'deleted' THEN 'deleted'
      WHEN latest.instance_id != logged.instance_id AND latest.mig IS NULL THEN 'replaced'
      ELSE 'seen_running'
    END AS ending,
    MAX(IF(kind = 'start_failed', event_time, NULL)) OVER (PARTITION BY incident_id) AS start_failed_at
  FROM latest JOIN ${events} AS logged USING (project_id, zone, instance_name, simulated)
  WHERE (ended_at IS NULL OR end_reason = 'unwatched') AND event_time >= started_at AND (
    kind IN ('automatic_restart', 'started')
    OR (kind = 'deleted' AND expects != 'mig_repair')
    OR (kind = 'start_failed' AND event_time <= updated_at)
  )
),
-- A failed start reopens an incident, so nothing before it can end that incident.
endings AS (
  SELECT incident_id AS ended_id, seen_at, ending
  FROM evidence
  WHERE start_failed_at IS NULL OR seen_at > start_failed_at
  QUALIFY ROW_NUMBER() OVER (PARTITION BY incident_id ORDER BY seen_at, kind) = 1
)
SELECT latest.* REPLACE (
  IF(ending IS NULL, status, IF(ending = 'seen_running', 'recovered', 'closed')) AS status,
  COALESCE(ending, end_reason) AS end_reason,
  COALESCE(seen_at, ended_at) AS ended_at
)
FROM latest LEFT JOIN endings ON incident_id = ended_id
