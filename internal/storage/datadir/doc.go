// Package datadir protects a data directory from being started with the wrong database.
//
// A start removes what no record names. That is right only if the database has every record that a caller
// was promised. With any other database, what the database does not name is set aside.
//
//   - Check refuses a directory that is not Ramet's, or that has lost its database.
//   - Tracker keeps a mark in the directory, by which a start can tell the current database from an older copy.
//   - Aside holds what has been set aside, and brings it back when a database names it again.
//   - Reserve holds some disk space back, so that a server can start and delete things on a full disk.
package datadir
