import type { Transport } from "./transport.js";
import { labelQuery } from "./wire.js";

export interface UsageQuery {
  /** sandbox, day, project (the default) or label:NAME. */
  by?: string;
  /** Days in UTC, such as 2026-01-31. Both are included. */
  from?: string;
  to?: string;
  /** Lets an admin name another, or * for all. */
  project?: string;
  sandbox?: string;
  labels?: Record<string, string>;
}

/** The use of one sandbox, label value, day or project. */
export interface UsageRow {
  key: string;
  name?: string;
  runningSeconds: number;
  cpuSeconds: number;
  reservedCpuSeconds: number;
  memoryGiBSeconds: number;
  diskGiBSeconds: number;
  archiveGiBSeconds: number;
  sentBytes: number;
  receivedBytes: number;
  /** At today's prices. */
  cost?: number;
}

export interface Usage {
  rows: UsageRow[];
  /** Missing if the server has no prices. */
  currency?: string;
}

/** @internal */
export async function usage(transport: Transport, { labels, ...query }: UsageQuery): Promise<Usage> {
  const report: Usage = { rows: [] };
  for await (const { rows, currency } of transport.pages<Usage>("/usage", { ...query, label: labelQuery(labels) })) {
    report.rows.push(...rows);
    report.currency = currency;
  }
  return report;
}

export interface AuditQuery {
  /** Lets an admin name another, or * for all. */
  project?: string;
  actor?: string;
  /** A part of the target, or an id. */
  about?: string;
}

/** One request that could change something, or look inside something. */
export interface AuditEntry {
  at: Date;
  project: string;
  /** A key's id, admin for the server's own key, token:SANDBOX, or empty for a stranger. */
  actor: string;
  address: string;
  operation: string;
  target: string;
  /** The id of what it has made or changed. */
  made?: string;
  /** ok, or the code of its error. */
  outcome: string;
}

/** @internal */
export async function* audit(transport: Transport, query: AuditQuery): AsyncGenerator<AuditEntry> {
  for await (const page of transport.pages<{ entries: AuditEntry[] }>("/audit", { ...query, limit: 100 })) yield* page.entries;
}
