// Package database owns the SQL. It keeps a single server's records in SQLite, or a fleet's in PostgreSQL.
//
// A [DB] has one store for each subject, and each store implements the Store interface of the package that owns that subject.
//
// # Queries
//
// Queries are written in the SQL that both databases accept. What differs is in the dialect, which has one implementation in
// sqlite.go and one in postgres.go. A parameter is written @name, and results are read by the names of their columns.
// For each table, one function such as sandboxColumns says which field of a record belongs to which column, for reading and for writing.
//
// # Migrations
//
// A schema's version is the number of the last file in its folder below migrations. Never edit a migration that has been released.
// Add a new file to each of the two folders.
//
// # Rules that triggers hold
//
// Triggers do the following in the transaction of the change that causes it, so no Go code does it, and no crash can come in between.
//
// In both databases:
//   - Inserting a sandbox records the event sandbox.created.
//   - A new state or a new machine records sandbox.paused, sandbox.resumed, sandbox.replaced or sandbox.ended.
//   - New resources record sandbox.resized.
//   - Inserting and deleting a snapshot record snapshot.created and snapshot.deleted.
//   - The table labels, which is the index for lists, follows each sandbox's labels and state.
//   - When a sandbox ends, its steps and its dropped steps are deleted.
//   - When a sandbox's record is deleted, its traffic is deleted.
//   - Deleting a key whose scope is not read sets its project's time in the table revocations.
//
// In SQLite only:
//   - Archiving a snapshot records sandbox.archived or snapshot.archived.
//   - An event gets a delivery for each webhook that subscribes to it. In PostgreSQL the function number_events does this,
//     when it moves the event from new_events to events.
//   - A manifest of the image store takes its rows in image_store_chunks and image_store_needs with it.
//   - Deliveries are deleted with their event or their webhook, labels with their sandbox, and a log with its build.
//     In PostgreSQL foreign keys do this.
//
// In PostgreSQL only:
//   - A create, a resume or a resize that would pass the project's quota is refused, since no single node sees all of a project's sandboxes.
//   - A change to keys, quotas, ceilings, secrets or templates raises that table's number in revisions, which tells the nodes to read it again.
//   - A change to a template also notes its name in template_changes, so that the nodes read only that template again.
package database
