/// <reference lib="esnext.disposable" preserve="true" />

export { Agent, type AgentEvent, type AgentOptions } from "./agent.js";
export { Client, type GradeOptions, type Sandboxes } from "./client.js";
export { Sandbox, type Forks, type RunCodeOptions, type RunOptions } from "./sandbox.js";
export { CellResult, Execution, type CellError, type DataFrame } from "./execution.js";
export {
  AgentEndedError,
  AuthenticationError,
  BadSnapshotError,
  CommandError,
  CommandNotFoundError,
  ConflictError,
  ConnectionError,
  GuestFailedError,
  ImageUnavailableError,
  IncompleteListError,
  InternalError,
  InvalidArgumentError,
  LimitReachedError,
  NoSpaceError,
  NotFoundError,
  OutputDroppedError,
  PermissionDeniedError,
  RametError,
  RateLimitError,
  SandboxEndedError,
  SandboxPausedError,
  StateLostError,
  StoppingError,
  TooLargeError,
  UnavailableError,
} from "./errors.js";
export type { Data } from "./bytes.js";
export type { ClientOptions } from "./settings.js";
export type { Subscription } from "./subscription.js";
export type { RequestOptions } from "./transport.js";
export type * from "./access.js";
export type * from "./code.js";
export type * from "./desktop.js";
export type * from "./disk.js";
export type * from "./events.js";
export type * from "./files.js";
export type * from "./groups.js";
export type * from "./output.js";
export type * from "./process.js";
export type * from "./reports.js";
export type * from "./storage.js";
export type * from "./templates.js";
export type * from "./tunnel.js";
export type * from "./types.js";
