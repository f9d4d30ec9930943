-- The latest word on each of Google's own incidents, for each project that was told of it.
SELECT *
FROM ${source} AS updates
QUALIFY ROW_NUMBER() OVER (PARTITION BY event_id, project_id ORDER BY updated_at DESC, state DESC) = 1
