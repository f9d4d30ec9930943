-- Each event once. A backfill may no longer find the VM, so the copy that knows the most wins.
SELECT *
FROM ${source} AS copies
QUALIFY ROW_NUMBER() OVER (
  PARTITION BY event_id
  ORDER BY
    policy_known DESC, gpus IS NULL, group_name IS NOT DISTINCT FROM mig, group_name DESC NULLS LAST,
    mig DESC NULLS LAST, physical_host NULLS LAST, insert_id NULLS LAST, event_time
) = 1
