-- +goose Up
-- The index of the object store that --image-store names. A fleet has the same in its tables bundles and objects.

-- The only row says where the objects are, and which key for secrets opens their keys.
CREATE TABLE image_store (
    id        INTEGER PRIMARY KEY CHECK (id = 1),
    location  TEXT NOT NULL,
    key_check TEXT NOT NULL
) STRICT;

CREATE TABLE image_store_keys (
    id      TEXT PRIMARY KEY,
    project TEXT NOT NULL,
    wrapped BLOB NOT NULL,
    retired INTEGER NOT NULL
) STRICT;

-- A chunk. No name is used twice, so a late removal harms nothing.
CREATE TABLE image_store_objects (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    content TEXT NOT NULL UNIQUE,
    name    TEXT NOT NULL UNIQUE,
    -- Zero until it is whole.
    bytes   INTEGER NOT NULL DEFAULT 0,
    used_at INTEGER NOT NULL
) STRICT;

CREATE TABLE image_store_garbage (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- One file of an image. Its list of chunks is last, so that reading the other columns does not read that list.
CREATE TABLE image_store_manifests (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    name         TEXT NOT NULL UNIQUE,
    key_id       TEXT NOT NULL,
    bytes        INTEGER NOT NULL,
    unused_since INTEGER NOT NULL DEFAULT 0,
    -- JSON.
    details      TEXT NOT NULL,
    contents     BLOB NOT NULL
) STRICT;

-- These two tables hold ids and not names, since thousands of images have millions of chunks.
CREATE TABLE image_store_chunks (
    manifest INTEGER NOT NULL,
    object   INTEGER NOT NULL,
    PRIMARY KEY (manifest, object)
) STRICT, WITHOUT ROWID;

CREATE INDEX image_store_chunks_by_object ON image_store_chunks (object);

CREATE TABLE image_store_needs (
    manifest INTEGER NOT NULL,
    needs    INTEGER NOT NULL,
    PRIMARY KEY (manifest, needs)
) STRICT, WITHOUT ROWID;

CREATE INDEX image_store_needs_by_need ON image_store_needs (needs);

-- +goose StatementBegin
CREATE TRIGGER image_store_manifest_deleted AFTER DELETE ON image_store_manifests BEGIN
    DELETE FROM image_store_chunks WHERE manifest = old.id;
    DELETE FROM image_store_needs WHERE manifest = old.id;
END;
-- +goose StatementEnd
