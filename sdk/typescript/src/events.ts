import { Resource } from "./resource.js";
import { Subscription } from "./subscription.js";
import { Backoff, type Query } from "./transport.js";
import { fromWire, segment } from "./wire.js";

/** A change in the life of a sandbox or a snapshot. */
export interface Event {
  id: string;
  /** sandbox.created, .paused, .resumed, .replaced, .resized, .archived or .ended; snapshot.created, .archived or .deleted. */
  type: string;
  timestamp: Date;
  data: { project: string; sandboxId?: string; snapshotId?: string; name?: string; labels?: Record<string, string>; reason?: string; detail?: string };
}

export interface EventFilter {
  sandbox?: string;
  types?: string[];
  /** The id of an event. */
  after?: string;
}

function queryOf({ types, ...filter }: EventFilter): Query {
  return { ...filter, type: types };
}

export class Events extends Resource {
  /** Those that the server still has, oldest first. */
  list(filter: EventFilter = {}): Promise<Event[]> {
    return this.transport.all("/events", "events", queryOf(filter));
  }

  /** Resolves once all later events will be seen. It misses none, even if the server restarts. */
  follow({ signal, ...filter }: EventFilter & { signal?: AbortSignal } = {}): Promise<Subscription<Event>> {
    return Subscription.open((scope) => this.read(queryOf(filter), scope), signal);
  }

  private async *read(query: Query, signal: AbortSignal): AsyncGenerator<Event | undefined> {
    const request = { method: "GET", path: "/events/stream", query, signal };
    for (const backoff = new Backoff(this.transport); ; ) {
      try {
        for await (const line of this.transport.lines(request, [], () => backoff.opened())) {
          query.after = (line.id as string | undefined) ?? query.after;
          if (line.type !== "ready") backoff.reset();
          yield line.type === "ready" ? undefined : fromWire<Event>(line);
        }
      } catch (error) {
        await backoff.wait(error, request);
      }
    }
  }
}

/** An address that is told of events, as Standard Webhooks has it. */
export interface Webhook {
  id: string;
  url: string;
  types?: string[];
  createdAt: Date;
  pending: number;
  /** These wait for `retry`. */
  givenUp: number;
  lastError?: string;
  /** Verifies signatures. Only `create` gives it. */
  secret?: string;
}

export class Webhooks extends Resource {
  /** Has the project's events of some types, by default of all, sent to a URL. */
  create(url: string, options: { types?: string[] } = {}): Promise<Webhook> {
    return this.transport.call("POST", "/webhooks", { json: { ...options, url } });
  }

  list(): Promise<Webhook[]> {
    return this.whole("webhooks");
  }

  /** Sends now all that is pending or was given up. */
  async retry(id: string): Promise<void> {
    await this.transport.call("POST", `/webhooks/${segment(id)}/retry`, { repeatable: true });
  }

  /** Also drops what it has not been sent. */
  async delete(id: string): Promise<void> {
    await this.transport.end("DELETE", `/webhooks/${segment(id)}`);
  }
}
