package kernel

// AddrNoRandomize is Linux's ADDR_NO_RANDOMIZE, a bit of a task's personality.
const AddrNoRandomize = 0x40000
