-- Format 1 to format 2. `upgrade.rs` then moves the buckets, and drops format 1's tables.

INSERT INTO metadata
  SELECT 'retention:' || iif(step = 0, 'minute', iif(step = 1, 'hour', 'day')) || ':' || length, used FROM retentions;
INSERT INTO metadata SELECT printf('origin:%u', id), note FROM origins;

ALTER TABLE series RENAME TO old_series;
ALTER TABLE store DROP COLUMN series;
ALTER TABLE markers RENAME COLUMN expires TO written;
UPDATE markers SET written = min(written, (SELECT coalesce(max(used), written) FROM retentions));

-- Each blob has its CRC-32, as SQLite does not notice every damaged page.
-- Applied batches whose entries are otherwise only in memory.
ALTER TABLE journal RENAME TO old_journal;
CREATE TABLE journal (key INTEGER PRIMARY KEY, written INTEGER NOT NULL, checksum INTEGER NOT NULL, bytes BLOB NOT NULL);
-- Entries that wait for compaction, keyed by flush and then by group of series. The three times are minutes.
CREATE TABLE head (
  key INTEGER PRIMARY KEY, written INTEGER NOT NULL, oldest INTEGER NOT NULL, newest INTEGER NOT NULL,
  checksum INTEGER NOT NULL, bytes BLOB NOT NULL
);
-- The blocks of a group of series, keyed by step, type, window and group.
CREATE TABLE blocks (key INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, bytes BLOB NOT NULL);
