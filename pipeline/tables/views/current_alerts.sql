-- The latest revision of each alert for each receiver. Among its copies, a real delivery wins over a backfill's.
WITH named AS (
  SELECT
    alert_id, kind, name, MIN(UNIX_SECONDS(created_at)) AS first_at, MAX(UNIX_SECONDS(created_at)) AS last_at,
    LOGICAL_OR(delivery IN ('sent', 'failed')) AS live
  FROM ${source} AS shared, UNNEST(instance_names) AS name
  WHERE kind IN ('storm', 'group')
  GROUP BY 1, 2, 3
),
-- A shared alert's id follows from when it began. Entries that came out of order, or an earlier release, can
-- give a backfill's another id than the live one had. It is known by having a VM in common at that time.
twins AS (
  SELECT DISTINCT dry.alert_id AS twin_id
  FROM named AS dry JOIN named AS sent USING (kind, name)
  WHERE sent.live AND NOT dry.live AND dry.first_at <= sent.last_at + 120 AND sent.first_at <= dry.last_at + 120
)
SELECT copies.*
FROM ${source} AS copies LEFT JOIN twins ON alert_id = twin_id
WHERE twin_id IS NULL OR delivery != 'dry_run'
QUALIFY ROW_NUMBER() OVER (
  PARTITION BY alert_id, receiver
  ORDER BY
    revision DESC,
    CASE delivery WHEN 'sent' THEN 0 WHEN 'failed' THEN 1 WHEN 'dry_run' THEN 3 ELSE 2 END,
    created_at DESC
) = 1
