-- The latest revision of each alert for each receiver. Among its copies, a real delivery wins over a backfill's.
SELECT *
FROM ${source} AS copies
QUALIFY ROW_NUMBER() OVER (
  PARTITION BY alert_id, receiver
  ORDER BY
    revision DESC,
    CASE delivery WHEN 'sent' THEN 0 WHEN 'failed' THEN 1 WHEN 'dry_run' THEN 3 ELSE 2 END,
    created_at DESC
) = 1
