-- Sorted lists of series. `list` is -1 for the one of all series, and otherwise the hour of their last samples.
CREATE TABLE series (
  key INTEGER PRIMARY KEY, list INTEGER NOT NULL, last_text BLOB NOT NULL, count INTEGER NOT NULL,
  checksum INTEGER NOT NULL, bytes BLOB NOT NULL
);
CREATE INDEX series_in_order ON series (list, last_text, count);
