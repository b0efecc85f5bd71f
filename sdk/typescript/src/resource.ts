import { IncompleteListError } from "./errors.js";
import type { Transport } from "./transport.js";

/** One kind of thing on a server. */
export abstract class Resource {
  /** @internal */
  protected readonly transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.transport = transport;
  }

  /** @internal For a list that has no pages, and whose key is its route's name. */
  protected async whole<Item>(name: string): Promise<Item[]> {
    const answer = await this.transport.call<Record<string, Item[]> & { missingRegions?: string[] }>("GET", `/${name}`);
    if (answer.missingRegions) throw new IncompleteListError(answer.missingRegions, answer[name]);
    return answer[name];
  }
}
