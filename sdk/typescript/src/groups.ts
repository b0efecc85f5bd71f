import { NotFoundError } from "./errors.js";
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
    const renew = async (): Promise<void> => {
      for (;;) {
        await sleep(group.leaseMs / 4, holding.signal);
        await this.renew(group.id).catch((error: unknown) => {
          if (!this.transport.mayComeBack(error)) throw error;
        });
      }
    };
    renew().catch(() => {}); // The sandboxes' own calls say so if the group has gone.
    const close = async (): Promise<void> => {
      holding.abort();
      if (typeof which === "string") return;
      await this.delete(group.id).catch((error: unknown) => {
        if (!(error instanceof NotFoundError)) throw error;
      });
    };
    return { ...group, close, [Symbol.asyncDispose]: close };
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
