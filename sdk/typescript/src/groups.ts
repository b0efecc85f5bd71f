import { AuthenticationError, NotFoundError, PermissionDeniedError } from "./errors.js";
import { Resource } from "./resource.js";
import { sleep } from "./transport.js";
import { segment } from "./wire.js";

/** Sandboxes that are all deleted when its lease runs out. Forks join their parent's. */
export interface Group {
  id: string;
  leaseMs: number;
  createdAt: Date;
  expiresAt: Date;
}

/** It is held until `close`, or the end of its `await using`. */
export interface HeldGroup extends Group, AsyncDisposable {
  close(): Promise<void>;
}

/** The bounds of the time for one try at a renewal, which is otherwise a quarter of the lease. */
const shortestRenewalMs = 1000;
const longestRenewalMs = 5000;
const renewalPauseMs = 1000;

export class Groups extends Resource {
  /** The lease defaults to a minute. */
  create(options: { leaseMs?: number } = {}): Promise<Group> {
    return this.transport.call("POST", "/groups", { json: options });
  }

  async get(id: string): Promise<Group> {
    return this.transport.call("GET", `/groups/${segment(id)}`);
  }

  /** Renews the lease of the group with an id, or of a new one, which is deleted at the end. If this program dies, the lease runs out. */
  async hold(which: string | { leaseMs?: number } = {}): Promise<HeldGroup> {
    const group = await (typeof which === "string" ? this.renew(which) : this.create(which));
    const holding = new AbortController();
    void this.keepRenewing(group, holding.signal);
    const close = async (): Promise<void> => {
      holding.abort();
      if (typeof which === "string") return;
      await this.delete(group.id).catch((error: unknown) => {
        if (!(error instanceof NotFoundError)) throw error;
      });
    };
    return { ...group, close, [Symbol.asyncDispose]: close };
  }

  /** Outlasts any failure that may pass, since to stop would end all the members. */
  private async keepRenewing({ id, leaseMs }: Group, held: AbortSignal): Promise<void> {
    const limitMs = Math.ceil(Math.min(Math.max(leaseMs / 4, shortestRenewalMs), longestRenewalMs));
    for (let waitMs = leaseMs / 4; !held.aborted; ) {
      try {
        await sleep(waitMs, held);
        await this.transport.answer({ method: "POST", path: `/groups/${segment(id)}/renew`, signal: AbortSignal.timeout(limitMs) });
        waitMs = leaseMs / 4;
      } catch (error) {
        if (error instanceof NotFoundError || error instanceof AuthenticationError || error instanceof PermissionDeniedError) {
          if (!held.aborted) console.warn(`ramet: group ${id} is no longer held: ${error.message}`);
          return;
        }
        waitMs = Math.min(leaseMs / 4, renewalPauseMs);
      }
    }
  }

  /** Oldest first. */
  list(): Promise<Group[]> {
    return this.whole("groups");
  }

  /** Starts its lease anew. */
  async renew(id: string): Promise<Group> {
    return this.transport.call("POST", `/groups/${segment(id)}/renew`, { repeatable: true });
  }

  /** Also deletes all its sandboxes, paused and persistent ones too. */
  async delete(id: string): Promise<void> {
    await this.transport.end("DELETE", `/groups/${segment(id)}`);
  }
}
