// Plain data that goes to the server and comes back. docs/openapi.json has each field's limits.

import type { Exit } from "./output.js";

export type State = "running" | "paused" | "ended";

export interface SandboxInfo {
  id: string;
  name?: string;
  state: State;
  persistent: boolean;
  /** The sandbox that it was forked from. */
  parentId?: string;
  /** Empty if it was made from an image. */
  template: string;
  image?: string;
  isolation: string;
  cpus: number;
  memoryMiB: number;
  diskMiB: number;
  maxProcesses: number;
  gpus?: number;
  createdAt: Date;
  /** Missing if it has no deadline. */
  expiresAt?: Date;
  /** When a paused one is deleted. */
  deletesAt?: Date;
  endedAt?: Date;
  labels?: Record<string, string>;
  idle?: Idle;
  group?: string;
  history?: History;
  network: Network;
  mounts?: Mount[];
  /** Its pause is in the archive, so a resume takes longer. */
  archived?: boolean;
  /** Works as an `apiKey`, for only this sandbox's commands, code, files and ports. */
  accessToken?: string;
  /** Names its cgroup on the host. */
  machineId: string;
  /** In a fleet, the node that runs it, or last did. */
  node?: string;
  /** What an hour of that whole node cost when it took the sandbox. */
  nodePrice?: number;
  /** Why the server paused it unasked, took it back to its last save, or could not save it. */
  notice?: string;
  /** It went back to its last save, and refuses to be used until it is resumed. */
  stateLost?: boolean;
  /** The moment of its last pause or background save, to which a crash would take it back. */
  savedAt?: Date;
  endReason?: "deleted" | "expired" | "promoted" | "out_of_memory" | "memory_pressure" | "disk_pressure" | "guest_failed" | "lost";
  endDetail?: string;
}

export interface Size {
  cpus?: number;
  memoryMiB?: number;
  diskMiB?: number;
}

export interface CreateOptions extends Size {
  /** base (the default), code-interpreter, or one of the project's as NAME or NAME:TAG. */
  template?: string;
  /** An OCI image in its place, which is pulled unless it is there. */
  image?: string;
  /** By registry, such as ghcr.io. */
  registryLogins?: Record<string, Login>;
  /** Runs the image's ENTRYPOINT and CMD as the process "start", and waits until its HEALTHCHECK succeeds. */
  useEntrypoint?: boolean;
  /** A snapshot to start from. With `filesOnly` it boots afresh on that one's files. */
  snapshot?: string;
  filesOnly?: boolean;
  isolation?: "gvisor" | "microvm";
  maxProcesses?: number;
  /** NVIDIA GPUs of its own. It then boots cold, and has no forks, history or pauses with memory. */
  gpus?: number;
  /** Unique in the project, and works wherever an id does. */
  name?: string;
  /** Makes it pause, and not end, when it is closed or its time runs out. */
  persistent?: boolean;
  /** How long it lives: five minutes by default, or Infinity. */
  ttlMs?: number;
  idle?: Idle;
  /** Given to every command. */
  env?: Record<string, string>;
  labels?: Record<string, string>;
  /** A group with whose lease it ends. */
  group?: string;
  /** Has each command and cell leave a step. */
  history?: boolean | History;
  network?: Network;
  mounts?: Mount[];
  /** Makes a second create with it return the first one's sandbox. */
  idempotencyKey?: string;
}

export interface ForkOptions {
  /** A step of the history to fork from, in place of the present. */
  step?: number;
  /** Defaults to what the parent has left, and at least five minutes. */
  ttlMs?: number;
  /** Defaults to the parent's. */
  group?: string;
  /** Has each child's interpreters draw the same random numbers as the parent's. */
  repeatRandom?: boolean;
  /** Makes a second fork with it return the first one's sandboxes. */
  idempotencyKey?: string;
}

export interface Filter {
  /** Defaults to running. */
  state?: State | "all";
  /** All must match. */
  labels?: Record<string, string>;
  group?: string;
  /** A template or an image, as the create named it. */
  template?: string;
}

/** What becomes of a sandbox that has had no request, stream or port traffic. */
export interface Idle {
  afterMs?: number;
  action?: "pause" | "delete";
  /** Holds for any pause. */
  deletePausedAfterMs?: number;
  filesOnly?: boolean;
}

export interface History {
  maxSteps?: number;
  /** Bounds what the steps hold besides the newest, which always stays. */
  maxMiB?: number;
}

/** A sandbox's whole state just after something was done in it. */
export interface Step {
  number: number;
  kind: "start" | "command" | "cell" | "merge" | "promote" | "rewind" | "changes";
  command: string;
  outcome?: string;
  exitCode?: number;
  /** A command's, whose output may still be kept. */
  processId?: string;
  /** False if its state could not be stored. */
  available: boolean;
  notStoredReason?: "no_space" | "save_failed" | "server_stopped" | "node_lost" | "unknown";
  /** The reason in words. */
  notStoredDetail?: string;
  /** The disk space that it has added to the earlier steps. Absent unless it has reached the disk. */
  bytes?: number;
  createdAt: Date;
}

/** A run of steps that one limit has dropped. */
export interface DroppedSteps {
  first: number;
  last: number;
  limit: "max_steps" | "max_mib" | "unknown";
  /** The limit in words. */
  detail: string;
  /** When the run began. Absent if its limit is unknown. */
  firstAt?: Date;
  /** When the run last grew. */
  lastAt?: Date;
}

/** All of a sandbox's history. Each list has the oldest first. */
export interface Timeline {
  dropped: DroppedSteps[];
  steps: Step[];
}

/** One at a registry. It has a username and a password, or one of the tokens that Docker stores under these names. */
export interface Login {
  username?: string;
  password?: string;
  identityToken?: string;
  registryToken?: string;
}

export interface Mount {
  volume: string;
  path: string;
  readOnly?: boolean;
}

/** A rule is an address, a CIDR range, a domain, *.domain or *, with an optional :port or :from-to. */
export interface Egress {
  /** If it is set, all that may be reached. */
  allow?: string[];
  /** Wins over `allow`, unless the rule is *. */
  deny?: string[];
  maxKiBPerSecond?: number;
  maxConnections?: number;
}

/** By default a sandbox reaches the public internet, and has private ports. */
export interface Network extends Egress {
  /** Leaves no way out at all. Port URLs still work. */
  disabled?: boolean;
  /** Those that the gateway adds to the sandbox's requests. */
  secrets?: string[];
  /** E2B's `network.rules`. `setNetwork` keeps them if this is missing, and removes them if it is empty. */
  headers?: HeaderRule[];
  /** A private network, whose members reach each other by name or id. */
  link?: string;
  /** Opens all port URLs to anyone. */
  public?: boolean;
  publicPorts?: number[];
  /** Lets a request to a port URL resume the sandbox. */
  wake?: boolean;
  /** The Host that its servers are given, such as "localhost:{port}". */
  portHost?: string;
}

/** Has the gateway set a header in a sandbox's HTTPS requests for a host, which is a domain or *.domain. */
export interface HeaderRule {
  host: string;
  name: string;
  /** It is never shown. A rule without one keeps the value that it has. */
  value?: string;
}

/** The sum of a sandbox's attempts at one destination that had one outcome. */
export interface Traffic {
  protocol: "tcp" | "udp" | "dns" | "port" | "other";
  name?: string;
  address?: string;
  port?: number;
  outcome: "allowed" | "refused" | "failed";
  reason?: string;
  count: number;
  sentBytes: number;
  receivedBytes: number;
  firstAt: Date;
  lastAt: Date;
}

export interface Port {
  url: string;
  public: boolean;
  /** Opens all of the sandbox's port URLs, in the header X-Ramet-Token. */
  token: string;
}

/** A URL that works for anyone who has it, for a time. */
export interface Link {
  url: string;
  expiresAt: Date;
}

export interface Metrics {
  at: Date;
  cpus: number;
  /** The mean since an earlier measurement. */
  busyCpus: number;
  memoryMiB: number;
  memoryBytes: number;
  diskMiB: number;
  diskBytes: number;
  files: number;
  sentBytes: number;
  receivedBytes: number;
}

/** A state of files: a sandbox, one of its steps, or a snapshot. The empty one is the template. */
export interface Ref {
  sandbox?: string;
  step?: number;
  snapshot?: string;
}

/** Patterns begin with a slash, or two stars and a slash. One that matches a directory takes in all below it. */
export interface Paths {
  paths?: string[];
  exclude?: string[];
}

export interface DiffOptions extends Paths {
  noPatches?: boolean;
}

export interface Diff {
  changes: Change[];
  truncated: boolean;
}

export interface Change {
  path: string;
  kind: "added" | "removed" | "changed";
  old?: FileState;
  new?: FileState;
  patch?: string;
  /** Why a file's data is not shown. */
  noPatch?: "binary" | "too_large";
}

export interface FileState {
  type: "file" | "directory" | "symlink" | "other";
  mode: string;
  uid: number;
  gid: number;
  size: number;
  target?: string;
  xattrs?: string;
}

/** Conflicts are not an error; with any, nothing was changed. */
export interface Merge {
  merged: boolean;
  changes: Change[];
  conflicts: { path: string; reason: string }[];
  truncated: boolean;
}

/** A command's result, with the first 1,000 of the work's changes that were taken, and were not. */
export interface Grade extends Exit {
  stdout: string;
  stderr: string;
  truncated: boolean;
  applied: string[];
  ignored: string[];
  appliedCount: number;
  ignoredCount: number;
  /** Those of the ignored that hook an interpreter or a test runner, if any. To take one, name it in `paths`. */
  ignoredHooks?: string[];
  /** The result is the setup's, and the command has not run. */
  setupFailed?: boolean;
}
