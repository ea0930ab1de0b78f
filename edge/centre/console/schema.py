"""The formats of the console's history. Each script leads from the format before it."""

_FORMAT_1 = """
CREATE TABLE tracks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT NOT NULL, track_id TEXT NOT NULL, words TEXT NOT NULL,
    first_s REAL NOT NULL, last_s REAL NOT NULL, received_s REAL NOT NULL, confidence REAL NOT NULL,
    is_ended INTEGER NOT NULL, is_late INTEGER NOT NULL,
    fix TEXT, verdict TEXT, judged_by TEXT, judged_s REAL, UNIQUE (node, track_id)
);
CREATE INDEX searched ON tracks (first_s, id, verdict, words);
CREATE INDEX waiting ON tracks (id) WHERE verdict IS NULL;
CREATE INDEX by_age ON tracks (received_s);
CREATE TABLE alerts (
    track INTEGER NOT NULL, id TEXT NOT NULL, captured_s REAL NOT NULL, received_s REAL NOT NULL,
    payload BLOB NOT NULL, UNIQUE (track, id)
);
CREATE TRIGGER pruned AFTER DELETE ON tracks BEGIN DELETE FROM alerts WHERE track = old.id; END;
CREATE TABLE snapshots (
    id INTEGER PRIMARY KEY, node TEXT NOT NULL, track_id TEXT NOT NULL, received_s REAL NOT NULL,
    jpeg BLOB NOT NULL, UNIQUE (node, track_id)
);
CREATE INDEX snapshots_by_age ON snapshots (received_s);
CREATE TABLE nodes (name TEXT PRIMARY KEY);
"""

# Each track of format 1 becomes an incident with the same number, and its verdict becomes a line of the log.
_FORMAT_2 = """
CREATE TABLE console (id TEXT NOT NULL);
INSERT INTO console VALUES (lower(hex(randomblob(6))));

CREATE TABLE incidents (
    id INTEGER PRIMARY KEY AUTOINCREMENT, site TEXT NOT NULL, words TEXT NOT NULL DEFAULT '',
    first_s REAL, last_s REAL, received_s REAL, confidence REAL, is_ended INTEGER, is_late INTEGER,
    fix TEXT, place TEXT, verdict TEXT, judged_by TEXT, judged_s REAL, judged_severity INTEGER,
    severity INTEGER NOT NULL DEFAULT 2, placed_severity INTEGER NOT NULL DEFAULT 0,
    notified_severity INTEGER NOT NULL DEFAULT 0, remind_s REAL, quiet INTEGER,
    opened_s REAL, is_open INTEGER NOT NULL DEFAULT FALSE, is_held INTEGER NOT NULL DEFAULT FALSE
);
INSERT INTO incidents (
    id, site, words, first_s, last_s, received_s, confidence, is_ended, is_late,
    fix, verdict, judged_by, judged_s, judged_severity, notified_severity, opened_s
)
SELECT id, substr(node, 1, instr(node, '/') - 1), words, first_s, last_s, received_s, confidence, is_ended, is_late,
    fix, verdict, judged_by, judged_s, 2, 2, received_s
FROM tracks;

CREATE TABLE log (
    id INTEGER PRIMARY KEY, incident INTEGER, time_s REAL NOT NULL, operator TEXT, action TEXT NOT NULL, text TEXT
);
INSERT INTO log SELECT NULL, id, judged_s, judged_by, verdict, NULL FROM tracks WHERE verdict NOT NULL;
CREATE INDEX log_by_incident ON log (incident);

DROP TRIGGER pruned;
ALTER TABLE tracks RENAME TO old_tracks;
CREATE TABLE tracks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT NOT NULL, track_id TEXT NOT NULL, words TEXT NOT NULL,
    first_s REAL NOT NULL, last_s REAL NOT NULL, received_s REAL NOT NULL, confidence REAL NOT NULL,
    is_ended INTEGER NOT NULL, is_late INTEGER NOT NULL, incident INTEGER, camera TEXT, UNIQUE (node, track_id, camera)
);
INSERT INTO tracks
SELECT id, node, track_id, words, first_s, last_s, received_s, confidence, is_ended, is_late, id, (
    SELECT iif(json_valid(CAST(payload AS TEXT)), json_extract(CAST(payload AS TEXT), '$.data.camera'), '')
    FROM alerts WHERE track = old_tracks.id
) FROM old_tracks;
DROP TABLE old_tracks;
CREATE INDEX tracks_by_incident ON tracks (incident, node, camera, last_s);

CREATE INDEX searched ON incidents (first_s, id, verdict, severity, words);
CREATE INDEX waiting ON incidents (id) WHERE verdict IS NULL AND severity > 0;
CREATE INDEX judged ON incidents (judged_s) WHERE judged_s NOT NULL;
CREATE INDEX open ON incidents (site) WHERE is_open;
CREATE INDEX to_remind ON incidents (remind_s) WHERE remind_s NOT NULL;

CREATE TABLE merges (incident INTEGER PRIMARY KEY, into_incident INTEGER NOT NULL);
CREATE INDEX merged_into ON merges (into_incident);
CREATE TABLE points (
    id INTEGER PRIMARY KEY, track INTEGER NOT NULL, time_s REAL NOT NULL, azimuth_deg REAL, elevation_deg REAL,
    latitude_deg REAL, longitude_deg REAL, altitude_m REAL, height_m REAL,
    major_m REAL, minor_m REAL, major_azimuth_deg REAL, vertical_m REAL, speed_m_s REAL, course_deg REAL
);
CREATE INDEX points_by_track ON points (track);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, site TEXT NOT NULL, payload TEXT NOT NULL, moved_incident INTEGER UNIQUE
);
CREATE TABLE quiets (id INTEGER PRIMARY KEY AUTOINCREMENT, until_s REAL NOT NULL, quiet TEXT NOT NULL);
CREATE INDEX quiets_by_end ON quiets (until_s);
ALTER TABLE nodes ADD acknowledged TEXT;

CREATE TRIGGER track_pruned AFTER DELETE ON tracks BEGIN
    DELETE FROM alerts WHERE track = old.id;
    DELETE FROM points WHERE track = old.id;
END;
CREATE TRIGGER incident_pruned AFTER DELETE ON incidents BEGIN
    DELETE FROM tracks WHERE incident = old.id;
    DELETE FROM log WHERE incident = old.id;
    DELETE FROM merges WHERE into_incident = old.id;
END;
"""

MIGRATIONS = _FORMAT_1, _FORMAT_2
