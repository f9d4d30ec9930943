-- An older alert shows only by its title that it reports planned maintenance.
SELECT * REPLACE (COALESCE(planned, kind = 'storm' AND title LIKE '%Planned maintenance %') AS planned)
FROM ${source} AS written
