-- Each zone's window once, with its late entries counted.
SELECT *
FROM ${source} AS revisions
QUALIFY ROW_NUMBER() OVER (PARTITION BY zone, window_start ORDER BY revision DESC) = 1
