import { Keys, Projects, Secrets } from "./access.js";
import { bytesOf, toBase64 } from "./bytes.js";
import { Disk } from "./disk.js";
import { invalid } from "./errors.js";
import { Events, Webhooks } from "./events.js";
import { Groups } from "./groups.js";
import { withOk } from "./output.js";
import { audit, usage, type AuditEntry, type AuditQuery, type Usage, type UsageQuery } from "./reports.js";
import { refOf, Sandbox } from "./sandbox.js";
import type { ClientOptions } from "./settings.js";
import { Archive, Artifacts, Snapshots, Volumes } from "./storage.js";
import { Images, Templates } from "./templates.js";
import { newIdempotencyKey, Transport, type Query, type RequestOptions } from "./transport.js";
import type * as api from "./types.js";
import { labelQuery, segment, ttl } from "./wire.js";

/** A command to run on a trusted snapshot, with only some files of another's work. */
export interface GradeOptions {
  snapshot: string;
  /** Leaves out the snapshot's own processes too. */
  filesOnly?: boolean;
  work: Sandbox | api.Ref;
  /** What the work may change. */
  paths: string[];
  exclude?: string[];
  /** Added last, at absolute paths. */
  files?: { path: string; data: string | Uint8Array; executable?: boolean }[];
  command: string;
  env?: Record<string, string>;
  cwd?: string;
  user?: string;
  /** A line to run first, as `user`. What it starts in the background goes on. */
  setup?: string;
  /** A user that alone can read `files`, and runs the command in place of `user`. */
  grader?: string;
  /** That of each line. Defaults to ten minutes. */
  timeoutMs?: number;
}

/** Talks to one server. To make one contacts nothing. */
export class Client {
  /** @internal */
  readonly transport: Transport;
  readonly sandboxes: Sandboxes;
  readonly snapshots: Snapshots;
  readonly groups: Groups;
  readonly images: Images;
  readonly templates: Templates;
  readonly volumes: Volumes;
  readonly artifacts: Artifacts;
  readonly secrets: Secrets;
  readonly events: Events;
  readonly webhooks: Webhooks;
  readonly keys: Keys;
  readonly projects: Projects;
  readonly archive: Archive;
  readonly disk: Disk;

  constructor(options: ClientOptions = {}) {
    const transport = (this.transport = new Transport(options));
    this.sandboxes = new Sandboxes(this);
    this.snapshots = new Snapshots(transport);
    this.groups = new Groups(transport);
    this.images = new Images(transport);
    this.templates = new Templates(transport);
    this.volumes = new Volumes(transport);
    this.artifacts = new Artifacts(transport);
    this.secrets = new Secrets(transport);
    this.events = new Events(transport);
    this.webhooks = new Webhooks(transport);
    this.keys = new Keys(transport);
    this.projects = new Projects(transport);
    this.archive = new Archive(transport);
    this.disk = new Disk(transport);
  }

  get url(): string {
    return this.transport.url;
  }

  /** A client of the same server that uses another key, or a sandbox's token. */
  withKey(apiKey: string): Client {
    if (!apiKey?.trim()) throw invalid("apiKey", "is empty"); // It would fall back to the environment's, which can do more.
    return new Client(this.transport.withKey(apiKey));
  }

  /** A handle with only an id or a name, made without asking the server. */
  sandbox(id: string): Sandbox {
    return new Sandbox(this, id);
  }

  /** Resolves if the server can create sandboxes. Otherwise the error says what it is doing. */
  async health(): Promise<void> {
    await this.transport.answer({ method: "GET", path: "/healthz" });
  }

  /** Compares two states. The server does so outside the sandboxes, which cannot hide a change. */
  diff(from: Sandbox | api.Ref, to: Sandbox | api.Ref, options: api.DiffOptions = {}): Promise<api.Diff> {
    return this.transport.call("POST", "/diff", { json: { ...options, from: refOf(from), to: refOf(to) }, repeatable: true });
  }

  /** Runs the command in a sandbox of its own, which it then deletes. */
  async grade({ work, files, ...options }: GradeOptions): Promise<api.Grade> {
    const json = { ...options, from: refOf(work), files: files?.map((file) => ({ ...file, data: toBase64(bytesOf(file.data)) })) };
    return withOk(await this.transport.call<api.Grade>("POST", "/grade", { json }));
  }

  /** Adds up what was used, up to now. */
  usage(query: UsageQuery = {}): Promise<Usage> {
    return usage(this.transport, query);
  }

  /** The audit log, newest first, fetched as the loop goes. */
  audit(query: AuditQuery = {}): AsyncIterable<AuditEntry> {
    return audit(this.transport, query);
  }

  /** All that the server keeps, for `ramet restore`. It takes an admin key, and holds keys and tokens only `withKeys`. */
  backup({ withKeys, withoutKeys }: { withKeys?: boolean; withoutKeys?: boolean } = {}): Promise<ReadableStream<Uint8Array>> {
    // A server of the first release knows only without_keys, and otherwise adds them.
    const query = { with_keys: withKeys, without_keys: withoutKeys || !withKeys };
    return this.transport.download({ method: "POST", path: "/backup", query });
  }

  /** Calls any JSON route below /api/v1. The names in its body and its answer are in camel case. */
  request<Answer>(method: string, path: string, options?: RequestOptions): Promise<Answer> {
    return this.transport.call(method, path, options);
  }
}

/** A project's sandboxes. */
export class Sandboxes {
  readonly #client: Client;

  /** @internal */
  constructor(client: Client) {
    this.#client = client;
  }

  async create({ idempotencyKey, ttlMs, history, ...options }: api.CreateOptions = {}): Promise<Sandbox> {
    const json = { ...options, ...ttl(ttlMs), history: history === true ? {} : history || undefined };
    return this.of(await this.#client.transport.call("POST", "/sandboxes", { json, idempotencyKey: idempotencyKey || newIdempotencyKey() }));
  }

  /** Finds one that is running or paused, or has ended without being deleted. */
  async get(id: string): Promise<Sandbox> {
    return this.of(await this.#client.transport.call("GET", `/sandboxes/${segment(id)}`));
  }

  /** All that match, newest first. */
  async list(filter: api.Filter = {}): Promise<Sandbox[]> {
    return (await this.#client.transport.all<api.SandboxInfo>("/sandboxes", "sandboxes", queryOf(filter))).map((info) => this.of(info));
  }

  /** Some of them, by default 100. Pass `next` as `after` to get more. */
  async page(filter: api.Filter & { after?: string; limit?: number } = {}): Promise<{ sandboxes: Sandbox[]; next?: string; missingRegions?: string[] }> {
    const page = await this.#client.transport.call<{ sandboxes: api.SandboxInfo[]; next?: string }>("GET", "/sandboxes", { query: queryOf(filter) });
    return { ...page, sandboxes: page.sandboxes.map((info) => this.of(info)) };
  }

  private of(info: api.SandboxInfo): Sandbox {
    return new Sandbox(this.#client, info.id, info);
  }
}

function queryOf({ labels, state, group, template, after, limit, ...unknown }: api.Filter & { after?: string; limit?: number }): Query {
  for (const name of Object.keys(unknown)) throw invalid(name, "is not a filter"); // To pass over it would list too many.
  return { state, group, template, after, limit, label: labelQuery(labels) };
}
