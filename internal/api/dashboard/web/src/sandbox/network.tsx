import type { Network as Settings, Traffic } from "ramet";
import { client } from "../api";
import { bytes, printableName } from "../format";
import { pollInterval, useLoad } from "../load";
import { usePages } from "../ui/pages";
import { Badge, Table, Time } from "../ui/parts";
import { Await, Empty } from "../ui/states";
import type { View } from "./page";

const tones = { allowed: "good", refused: "bad", failed: "warn" } as const;
const kinds = { tcp: "TCP", udp: "UDP", dns: "Look-up", port: "Incoming", other: "Other" };

function destination({ protocol, name, address, port }: Traffic): string {
  if (protocol === "port") return `its port ${port}`;
  return printableName((name || address || (protocol === "dns" ? "an invalid name" : "all others")) + (port ? `:${port}` : ""));
}

function Rules({ network }: { network: Settings }) {
  const rules = {
    "May reach": network.disabled ? "nothing" : (network.allow?.join(", ") ?? "the public internet") || "nothing",
    "But not": network.deny?.join(", "),
    Secrets: network.secrets?.join(", "),
    "Header rules": network.headers?.map(({ host, name }) => `${name} for ${host}`).join(", "),
    "Private link": network.link,
    "Public ports": network.public ? "all" : network.publicPorts?.join(", "),
  };
  return <dl class="card facts">{Object.entries(rules).map(([name, value]) => value && [<dt key="name">{name}</dt>, <dd key="value">{printableName(value)}</dd>])}</dl>;
}

export function Network({ info }: View) {
  const loaded = useLoad(info.id, () => client.sandbox(info.id).traffic(), info.state === "running" ? pollInterval : undefined);
  const { shown, pager } = usePages(loaded.value ?? [], 100);
  return (
    <>
      <Rules network={info.network} />
      <Await loaded={loaded}>
        {(all) =>
          all.length === 0 ? (
            <Empty title="It has not used the network">
              <p>Each connection, look-up and refusal appears here.</p>
            </Empty>
          ) : (
            <Table label="Network record" columns={["Destination", "Kind", "Outcome", "Tries", "Sent", "Received", "Last"]}>
              {shown.map((entry, i) => (
                <tr key={i}>
                  <td class="wrap mono">
                    {destination(entry)} {entry.name && entry.address && <span class="muted">{entry.address}</span>}
                  </td>
                  <td>{kinds[entry.protocol]}</td>
                  <td class="wrap">
                    <Badge tone={tones[entry.outcome]}>{entry.outcome}</Badge> <span class="muted">{printableName(entry.reason ?? "")}</span>
                  </td>
                  <td>{entry.count.toLocaleString("en")}</td>
                  <td>{bytes(entry.sentBytes)}</td>
                  <td>{bytes(entry.receivedBytes)}</td>
                  <td>
                    <Time at={entry.lastAt} />
                  </td>
                </tr>
              ))}
            </Table>
          )
        }
      </Await>
      {pager}
    </>
  );
}
