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

export class Groups extends Resource {
  /** The lease defaults to a minute. */
  create(options: { leaseMs?: number } = {}): Promise<Group> {
    return this.transport.call("POST", "/groups", { json: options });
  }

  /** Creates one for `await using`, and renews its lease until that deletes it. If this program dies, the lease runs out. */
  async hold(options: { leaseMs?: number } = {}): Promise<Group & AsyncDisposable> {
    const group = await this.create(options);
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
    const release = async (): Promise<void> => {
      holding.abort();
      await this.delete(group.id).catch((error: unknown) => {
        if (!(error instanceof NotFoundError)) throw error;
      });
    };
    return { ...group, [Symbol.asyncDispose]: release };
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
