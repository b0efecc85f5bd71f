// Who may do what: secrets, keys, and each project's quota and ceiling.

import { Resource } from "./resource.js";
import type { Egress } from "./types.js";
import { segment } from "./wire.js";

/** Where the gateway puts a secret. */
export interface Binding {
  /** Domains or *.domain, on port 443 unless they name one. */
  hosts: string[];
  /** Defaults to Authorization. */
  header?: string;
  /** The header's value, with {secret} in it. Defaults to "Bearer {secret}" for Authorization, and otherwise to the secret alone. */
  format?: string;
  /** Sends the secret as this user's Basic password, as git and pip servers want. */
  username?: string;
}

/** Its value cannot be read back. */
export interface Secret extends Binding {
  name: string;
  createdAt: Date;
  updatedAt: Date;
}

export class Secrets extends Resource {
  /** Stores or replaces one. A sandbox uses those that its network names. */
  async set(name: string, value: string, binding: Binding): Promise<Secret> {
    return this.transport.call("PUT", `/secrets/${segment(name)}`, { json: { ...binding, value }, repeatable: true });
  }

  list(): Promise<Secret[]> {
    return this.whole("secrets");
  }

  /** From the running sandboxes too. */
  async delete(name: string): Promise<void> {
    await this.transport.call("DELETE", `/secrets/${segment(name)}`);
  }
}

export interface KeyOptions {
  /** Defaults to the caller's. A project exists once a key names it. */
  project?: string;
  name?: string;
  admin?: boolean;
  /** read lists and describes; sandboxes also makes and uses those; all, the default, also changes secrets and templates. */
  scope?: "read" | "sandboxes" | "all";
  /** Defaults to as long as the caller's key lasts, which is also the most. */
  ttlMs?: number;
}

export interface Key extends Required<Omit<KeyOptions, "ttlMs">> {
  id: string;
  createdAt: Date;
  expiresAt?: Date;
  /** The id of the key that it ends with, unless that is the server's own. */
  madeBy?: string;
}

/** These take an admin key. */
export class Keys extends Resource {
  /** Its secret cannot be had again. */
  create(options: KeyOptions = {}): Promise<Key & { secret: string }> {
    return this.transport.call("POST", "/keys", { json: options });
  }

  /** Oldest first. */
  list(): Promise<Key[]> {
    return this.whole("keys");
  }

  /** Also ends the tokens, links and streams that it has obtained, and unless `keepMade` the keys that it has made. */
  async revoke(id: string, { keepMade = false }: { keepMade?: boolean } = {}): Promise<void> {
    await this.transport.end("DELETE", `/keys/${segment(id)}${keepMade ? "?keep_made=true" : ""}`);
  }
}

/** What a project may have. A missing field is no limit. */
export interface Quota {
  sandboxes?: number;
  cpus?: number;
  memoryMiB?: number;
  gpus?: number;
  requestsPerSecond?: number;
  volumeMiB?: number;
  artifactMiB?: number;
  /** That of its sandboxes, unless they or their templates name one. */
  isolation?: "gvisor" | "microvm";
}

export interface QuotaStatus extends Quota {
  /** The sum of its running sandboxes. */
  used: { sandboxes: number; cpus: number; memoryMiB: number; gpus?: number };
}

/** The operator's settings for each sandbox of a project. */
export interface Ceiling extends Egress {
  /** What may be reached of the private ranges and the host. */
  open?: string[];
  /** Lets no port URL be public. */
  privatePorts?: boolean;
}

/** To change one takes an admin key. */
export class Projects extends Resource {
  async quota(project: string): Promise<QuotaStatus> {
    return this.transport.call("GET", `/projects/${segment(project)}/quota`);
  }

  /** Replaces it. What runs beyond it runs on. */
  async setQuota(project: string, quota: Quota): Promise<QuotaStatus> {
    return this.transport.call("PUT", `/projects/${segment(project)}/quota`, { json: { ...quota, used: undefined }, repeatable: true });
  }

  async ceiling(project: string): Promise<Ceiling> {
    return this.transport.call("GET", `/projects/${segment(project)}/network`);
  }

  /** Replaces it, for running sandboxes too. */
  async setCeiling(project: string, ceiling: Ceiling): Promise<Ceiling> {
    return this.transport.call("PUT", `/projects/${segment(project)}/network`, { json: ceiling, repeatable: true });
  }
}
