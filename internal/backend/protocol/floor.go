package protocol

// OpLimitDisk has the guest's writes fail once only DiskBytes of the host's disk are free. A vmm does not know it.
const OpLimitDisk SentryOp = "limit_disk"
