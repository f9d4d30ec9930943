-- An older notice does not say whether its VM's Local SSD data would be kept, so it is not assumed to be.
SELECT * REPLACE (
  COALESCE(
    needs_backup,
    IF(kind = 'upcoming_maintenance', on_host_maintenance = 'TERMINATE' AND local_ssds > 0, NULL)
  ) AS needs_backup
)
FROM ${source} AS written
