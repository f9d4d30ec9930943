-- How each group stands now. A group that Google has never taken a member of has no row.
SELECT *
FROM ${source} AS revisions
QUALIFY ROW_NUMBER() OVER (PARTITION BY group_id, simulated ORDER BY revision DESC, unavailable DESC) = 1
