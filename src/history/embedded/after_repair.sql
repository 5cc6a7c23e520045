-- An id that any row still uses must not go to a new series. The ids in the journal cannot be read
-- from SQL, so if the count of ids was lost, it also leaves room for a million of those.
-- The parameter is the highest id in the index.
UPDATE store SET next_series_id = (1 << 20) + max(
  ?,
  (SELECT coalesce(max(id), 0) FROM gauges),
  (SELECT coalesce(max(key & 0xffffffff), 0) FROM head),
  (SELECT coalesce(max(key & 0xffffffff), 0) FROM blocks)
) WHERE next_series_id = 0;
