// What takes the server's disk.

import { Resource } from "./resource.js";
import type { RequestOptions } from "./transport.js";

export interface DiskOptions {
  /** One of a fleet's. Defaults to all of them. */
  node?: string;
  /** Defaults to the key's own, and for an admin key to the whole server. */
  project?: string;
  /** The most items for each node. Defaults to 100. */
  limit?: number;
}

export interface PruneOptions extends DiskOptions {
  /** Only says what would be freed. */
  dryRun?: boolean;
  /** Spares the images and build steps that have been used within this time. */
  unusedForMs?: number;
}

/** The disk space of one kind of data. What several kinds share counts for the first of them. */
export interface DiskTotal {
  kind: string;
  count: number;
  sizeBytes: number;
  reclaimableBytes: number;
}

/** One image or one runtime. */
export interface DiskItem {
  kind: string;
  id: string;
  project?: string;
  /** The first 10 of the references and the templates that stand for it. */
  names: string[];
  /** What no other image has. */
  ownBytes: number;
  sharedBytes: number;
  reclaimable: boolean;
  usedAt?: Date;
}

/** What each answer about one server's disk has. */
export interface DiskAnswer {
  node?: string;
  otherNodes: string[];
  /** Left out if the answer is about the whole server. */
  project?: string;
  /** The largest come first. */
  items: DiskItem[];
  /** How many the limit has left out. */
  moreItems: number;
}

export interface DiskUsage extends DiskAnswer {
  sizeBytes: number;
  reclaimableBytes: number;
  /** What running sandboxes have written since their last saves. It is not in `sizeBytes`. */
  runningBytes: number;
  totals: DiskTotal[];
}

/** What a prune has freed of one kind of data. */
export interface Freed {
  kind: string;
  count: number;
  sizeBytes: number;
}

export interface Pruned extends DiskAnswer {
  dryRun: boolean;
  freedBytes: number;
  freed: Freed[];
}

/** Each call answers for every node of a fleet, unless it names one. */
export class Disk extends Resource {
  /** What takes the disk, and how much of it can be freed. */
  usage(options: DiskOptions = {}): Promise<DiskUsage[]> {
    return this.#askNodes("GET", "/disk", options);
  }

  /** Frees the images, build caches and runtimes that nothing needs. */
  prune({ dryRun, unusedForMs, ...options }: PruneOptions = {}): Promise<Pruned[]> {
    return this.#askNodes("POST", "/disk/prune", options, { json: { dryRun, unusedForMs }, repeatable: true });
  }

  async #askNodes<Answer extends DiskAnswer>(method: string, path: string, options: DiskOptions, request?: RequestOptions): Promise<Answer[]> {
    const ask = (node?: string) => this.transport.call<Answer>(method, path, { ...request, query: { ...options, node } });
    const first = await ask(options.node);
    const answers = [first];
    for (const node of options.node ? [] : first.otherNodes) answers.push(await ask(node));
    return answers;
  }
}
