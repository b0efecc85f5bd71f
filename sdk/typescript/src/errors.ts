import type { Result } from "./output.js";

/** Any failure that the SDK reports. A newer server may send a code that has no class of its own. */
export class RametError extends Error {
  constructor(
    message: string,
    readonly code: string,
    /** The part of the request that is at fault, as the HTTP API names it. */
    readonly field?: string,
    /** The HTTP status, unless the error came within a stream. */
    readonly status?: number,
  ) {
    super(message);
    this.name = new.target.name;
  }
}

export class InvalidArgumentError extends RametError {}
export class AuthenticationError extends RametError {}
export class PermissionDeniedError extends RametError {}
export class NotFoundError extends RametError {}
export class CommandNotFoundError extends RametError {}
export class ConflictError extends RametError {}
export class TooLargeError extends RametError {}
export class LimitReachedError extends RametError {}
export class RateLimitError extends RametError {}
export class NoSpaceError extends RametError {}
export class SandboxPausedError extends RametError {}
/** The sandbox went back to its last save. `resume` goes on from there. */
export class StateLostError extends RametError {}
export class SandboxEndedError extends RametError {}
export class BadSnapshotError extends RametError {}
/** The server could not fetch a part of an image from its object store. */
export class ImageUnavailableError extends RametError {}
/** The host is full or still starting. Try again later. */
export class UnavailableError extends RametError {}
/** Behind an edge, some regions did not answer. `found` is what the others have. */
export class IncompleteListError extends UnavailableError {
  constructor(
    readonly missingRegions: string[],
    readonly found: unknown[],
  ) {
    super(`the list lacks regions that did not answer: ${missingRegions.join(", ")}`, "unavailable");
  }
}
/** The server is shutting down. Its sandboxes run on. */
export class StoppingError extends RametError {}
export class GuestFailedError extends RametError {}
export class InternalError extends RametError {}

/** A coding agent's process is gone. */
export class AgentEndedError extends RametError {
  constructor(readonly exit: Result) {
    super(`the agent has ended (${exit.outcome}, code ${exit.exitCode}): ${exit.detail || exit.stderr.trim().slice(-2000)}`.replace(/: $/, ""), "agent_ended");
  }
}

/** Some output was no longer kept when it was asked for. */
export class OutputDroppedError extends RametError {
  /** The outcome and the rest of the output, if that was being gathered. */
  result?: Result;
}

/** No whole answer came. The request may have been carried out. */
export class ConnectionError extends RametError {
  /** The request has certainly not reached the server. */
  readonly unsent: boolean;

  constructor(url: string, cause: unknown) {
    let root = cause as { cause?: unknown; code?: string; message?: string };
    while (root.cause instanceof Error) root = root.cause;
    super(`no answer from the server at ${url}: ${root.message || root.code}`, "connection");
    this.cause = cause;
    this.unsent = root.code === "ECONNREFUSED";
  }
}

/** A command that was run with `check` has not exited with 0. */
export class CommandError extends RametError {
  constructor(readonly result: Result) {
    const how = result.outcome === "exited" ? `exited with ${result.exitCode}` : `ended with the outcome ${result.outcome}`;
    super([`the command ${how}`, result.detail, result.stderr.slice(-2000).trim()].filter(Boolean).join(": "), "command_failed");
  }
}

const classes = new Map<string, typeof RametError>([
  ["invalid_argument", InvalidArgumentError],
  ["unauthenticated", AuthenticationError],
  ["permission_denied", PermissionDeniedError],
  ["not_found", NotFoundError],
  ["command_not_found", CommandNotFoundError],
  ["conflict", ConflictError],
  ["too_large", TooLargeError],
  ["limit_reached", LimitReachedError],
  ["rate_limited", RateLimitError],
  ["no_space", NoSpaceError],
  ["output_dropped", OutputDroppedError],
  ["sandbox_paused", SandboxPausedError],
  ["state_lost", StateLostError],
  ["sandbox_ended", SandboxEndedError],
  ["bad_snapshot", BadSnapshotError],
  ["image_unavailable", ImageUnavailableError],
  ["unavailable", UnavailableError],
  ["stopping", StoppingError],
  ["guest_failed", GuestFailedError],
  ["internal", InternalError],
]);

/** @internal */
export function errorOf(refusal: { code: string; message: string; field?: string }, status?: number): RametError {
  return new (classes.get(refusal.code) ?? RametError)(refusal.message, refusal.code, refusal.field, status);
}

/** @internal */
export function invalid(field: string, why: string): InvalidArgumentError {
  return new InvalidArgumentError(`${field}: ${why}`, "invalid_argument", field);
}

/** @internal */
export function isGone(error: unknown): error is RametError {
  return error instanceof NotFoundError || error instanceof SandboxEndedError;
}
