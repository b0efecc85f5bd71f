// Keeps these files, which compile only inside gVisor, out of the parent module.
module patches
