package hostfile

// IDAttribute is the one extended attribute that Ramet sets on a host's files, and that a backup keeps. Package volume says what it holds.
const IDAttribute = "user.ramet.id"
