-- Older events and incidents have no group_id or platform, and the oldest know a group only as a MIG.
-- They do not say whether a MIG is zonal, so it counts as regional unless a newer row shows otherwise.
SELECT written.* REPLACE (
  COALESCE(group_name, mig) AS group_name,
  IF(group_name IS NULL, mig_size, group_size) AS group_size,
  COALESCE(group_id, project_wide_id, project_id || CASE
    WHEN COALESCE(group_name, mig) IS DISTINCT FROM mig THEN '//group/' || group_name
    WHEN is_zonal THEN '/' || zone || '/mig/' || mig
    ELSE '/' || REGEXP_REPLACE(zone, '-[^-]+$', '') || '/mig/' || mig
  END) AS group_id,
  CASE
    WHEN platform IS NOT NULL THEN platform
    WHEN REGEXP_CONTAINS(TO_JSON_STRING(labels), '"key":"goog-(gke-node|k8s-cluster-name|k8s-node-pool-name)"')
      OR REGEXP_CONTAINS(mig, '^gk[e3]-')
      OR (NOT policy_known AND REGEXP_CONTAINS(instance_name, '^gk[e3]-.+-[0-9a-f]{8}-[0-9a-z]{4}$')) THEN 'gke'
    WHEN REGEXP_CONTAINS(instance_name, '^t1v-n-[-a-z0-9]+-w-[0-9]+$') THEN 'tpu'
    WHEN REGEXP_CONTAINS(TO_JSON_STRING(labels), '"key":"slurm_nodeset"') THEN 'slurm'
    ELSE 'compute'
  END AS platform
)
FROM ${source} AS written
LEFT JOIN (
  SELECT
    project_id AS newer_project,
    group_name AS newer_name,
    MAX(IF(STARTS_WITH(group_id, project_id || '//'), group_id, NULL)) AS project_wide_id,
    LOGICAL_OR(STARTS_WITH(group_id, project_id || '/' || zone || '/')) AS is_zonal
  FROM ${source} AS newer_rows
  WHERE group_id IS NOT NULL
  GROUP BY 1, 2
) AS newer ON project_id = newer_project AND COALESCE(group_name, mig) = newer_name
