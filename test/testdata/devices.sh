# shellcheck shell=bash
# Checks of a network namespace's devices, rules and files. Each function runs in a new namespace, and all but the last print the same on Linux.

# refusal prints "refused" if a command fails.
refusal() {
  if "$@" >/dev/null 2>&1; then echo accepted; else echo refused; fi
}

# namespace starts a process in another namespace, and sets $pid.
namespace() {
  exec {started}< <(exec unshare --net bash -c 'echo $$; exec sleep 600')
  read -ru "$started" pid
  # shellcheck disable=SC2064 # The list is expanded now.
  trap "kill ${pids:=} $pid" EXIT
  pids="$pids $pid"
}

within() {
  nsenter --target "$1" --net "${@:2}"
}

# host makes a namespace with the address 10.N.0.2, whose router is this one's bridge brN.
host() {
  namespace
  ip -batch - <<END
link add br$1 up type bridge
address add 10.$1.0.1/24 dev br$1
link add port$1 up master br$1 type veth peer name eth0 netns $pid
END
  within "$pid" ip -batch - <<END
link set eth0 up
address add 10.$1.0.2/24 dev eth0
route add default via 10.$1.0.1
END
}

# python runs a program that can make sockets in other namespaces, with socket_in(pid, type).
python() {
  python3 -c '
import ctypes, os, sys
from socket import *
def socket_in(pid, kind):
    assert ctypes.CDLL(None).setns(os.open(f"/proc/{pid}/ns/net", os.O_RDONLY), 0) == 0
    return socket(AF_INET, kind)
setdefaulttimeout(60)
'"$1" "${@:2}"
}

new_namespace() {
  ip -o link | cut -d ' ' -f 2,3
  ip -o address
  ip -batch - <<END
address add 127.0.0.1/8 dev lo
link set lo up
link add fresh type veth
END
  ip -o -4 address | awk '{print $4}'
  ip -o link show fresh | cut -d ' ' -f 3 | grep -c ,UP
  ip route
}

wrong_devices() {
  namespace
  ip -batch - <<END
link add bridge type bridge
link add one master bridge type veth peer name two
link set one nomaster
END
  ip -o link show master bridge
  refusal ip link set one name two
  refusal ip link set one mtu 10
  refusal ip link set lo master bridge
  refusal ip link set lo netns "$pid"
}

many_devices() {
  for number in $(seq 30); do echo "link add bridge$number type bridge"; done | ip -batch -
  python 'print(len(if_nameindex()))'
}

own_settings() {
  namespace
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/core/somaxconn
  echo 99 >/proc/sys/net/ipv4/tcp_keepalive_time
  cat /proc/sys/net/ipv4/{ip_forward,conf/lo/forwarding}
  within "$pid" cat /proc/sys/net/core/somaxconn
  refusal unshare --user --map-root-user bash -c 'echo 0 >/proc/sys/net/ipv4/ip_forward'
  echo 1 >/proc/sys/net/ipv6/conf/lo/disable_ipv6
  ip link set lo up
  ip -o -6 address
  python 'print(socket().getsockopt(IPPROTO_TCP, TCP_KEEPIDLE))'
}

own_files() {
  namespace
  ip -batch - <<END
link set lo up
link add bridge mtu 1400 address 02:00:00:00:00:07 type bridge
END
  mount -t sysfs sysfs /sys
  cat /sys/class/net/bridge/{mtu,address,operstate}
  python '
udp = socket(AF_INET6, SOCK_DGRAM)
udp.bind(("::1", 0x1234))
udp.sendto(b"", udp.getsockname())
listener = create_server(("127.0.0.1", 0x4321))
for pid in "self", sys.argv[1]:
    for name in "udp6", "tcp":
        print([line.split()[1:4:2] for line in open(f"/proc/{pid}/net/{name}")][1:])
print(open("/sys/class/net/lo/statistics/rx_packets").read(), end="")' "$pid"
}

device_addresses() {
  ip -batch - <<END
link add bridge up address 02:00:00:00:00:07 type bridge
address add 10.1.0.1/24 broadcast + dev bridge
link set lo up
END
  python '
import fcntl
packets = socket(AF_PACKET, SOCK_RAW)
packets.bind(("bridge", 0x806))
print(packets.getsockname()[1:])
SIOCGIFBRDADDR = 0x8919
for name in b"bridge", b"lo":
    print(inet_ntoa(fcntl.ioctl(packets, SIOCGIFBRDADDR, name.ljust(40, b"\0"))[20:24]))'
}

listed_rules() {
  rule='FORWARD ! -i bridge -m addrtype --dst-type LOCAL -j REJECT --reject-with icmp-admin-prohibited'
  # shellcheck disable=SC2086 # The rule is several words.
  iptables -A $rule && iptables -A INPUT -j DROP && iptables -C $rule
  iptables -S FORWARD
  grep filter /proc/net/ip_tables_names
}

# routing sends a datagram of three fragments through address translation, and connects to the address of the router's other bridge.
routing() {
  host 1
  one=$pid
  host 2
  ip route add default via 10.2.0.2
  echo 1 >/proc/sys/net/ipv4/ip_forward
  iptables -t nat -A POSTROUTING -s 10.1.0.0/24 -j SNAT --to-source 10.2.0.1
  iptables -A FORWARD -p tcp -j DROP
  python '
listener = create_server(("", 80))
client = socket_in(sys.argv[1], SOCK_STREAM)
client.connect(("10.2.0.1", 80))
print(listener.accept()[1][0])
sender = socket_in(sys.argv[1], SOCK_DGRAM)
receiver = socket_in(sys.argv[2], SOCK_DGRAM)
receiver.bind(("", 7))
sender.sendto(bytes(4000), ("10.2.0.2", 7))
data, source = receiver.recvfrom(9000)
receiver.sendto(data, source)
print(source[0], len(sender.recv(9000)))' "$one" "$pid"
  ip -4 neighbour show dev br1 | cut -d ' ' -f 1
}

# raw_sockets sends three datagrams from a raw socket, of which the rules let only the last reach another.
raw_sockets() {
  ip link set lo up
  iptables -A OUTPUT -p udp --dport 1 -j DROP
  iptables -A INPUT -p udp --dport 2 -j DROP
  python '
import contextlib, struct
receiver = socket(AF_INET, SOCK_RAW, IPPROTO_UDP)
sender = socket(AF_INET, SOCK_RAW, IPPROTO_RAW)
for port in 1, 2, 3:
    packet = struct.pack("!B7xBB6x4sHHHH", 0x45, 64, IPPROTO_UDP, inet_aton("127.0.0.1"), 9, port, 8, 0)
    with contextlib.suppress(PermissionError):
        sender.sendto(packet, ("127.0.0.1", 0))
print(receiver.recv(100)[23])'
}

# pings sends two messages that are larger than the MTU, of which a rule drops the first.
pings() {
  ip link set lo up mtu 1500
  iptables -A INPUT -p icmp --icmp-type echo-request -j DROP
  python '
pings = socket(AF_INET, SOCK_RAW, IPPROTO_ICMP)
for kind in 8, 0:
    pings.sendto(bytes([kind, 0, 255 - kind, 255]) + bytes(3996), ("127.0.0.1", 0))
packet = pings.recv(9000)
print(packet[20], len(packet))'
}

# damaged_input sends netlink requests and frames with random changes, as many as its argument says. The kernel must live on.
damaged_input() {
  host 1
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
  ip route add default via 10.1.0.2
  iptables -t nat -A PREROUTING -p udp -j REDIRECT --to-ports 9
  iptables -t nat -A POSTROUTING -j MASQUERADE
  python '
import contextlib, random, struct
random.seed(1)
def damaged(data, start):
    data = bytearray(data)
    for _ in range(random.randrange(4)):
        data[random.randrange(start, len(data))] = random.choice([0, 1, 2, 3, 4, 8, 17, 32, 255, random.randrange(256)])
    return data
def attribute(kind, value):
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
def request(kind, body):
    return struct.pack("IHHII", 16 + len(body), kind, 0x401, 0, 0) + body
def link(name):
    return bytes(16) + attribute(3, name + b"\0") + attribute(4, struct.pack("I", 1400))
def frame(protocol, payload):
    header = struct.pack("!BxH4xBB2x4s4s", 0x45, 20 + len(payload), 64, protocol, inet_aton("10.1.0.2"), inet_aton("10.9.0.1"))
    return b"\xff" * 6 + b"\2\0\0\0\0\1\x08\0" + header + payload
udp = struct.pack("!4H", 9, 9, 16, 0) + bytes(8)
frames = [frame(17, udp), frame(6, struct.pack("!HH8xBB6x", 9, 9, 0x50, 2)), frame(1, b"\3\3" + bytes(6) + frame(17, udp)[14:])]
address = attribute(1, inet_aton("10.5.0.0"))
requests = [
    request(16, link(b"one") + attribute(18, attribute(1, b"veth") + attribute(2, attribute(1, link(b"two"))))),
    request(20, struct.pack("4BI", AF_INET, 16, 0, 0, 1) + address + attribute(2, inet_aton("10.5.0.1"))),
    request(24, struct.pack("8B4x", AF_INET, 16, 0, 0, 254, 3, 0, 1) + address + attribute(5, inet_aton("10.1.0.2"))),
]
netlink = socket(AF_NETLINK, SOCK_RAW)
socket_in(sys.argv[1], SOCK_DGRAM)
packets = socket(AF_PACKET, SOCK_RAW)
packets.bind(("eth0", 0))
for _ in range(int(sys.argv[2])):
    with contextlib.suppress(OSError):
        netlink.send(damaged(random.choice(requests), 16))
    with contextlib.suppress(OSError):
        packets.send(damaged(random.choice(frames), 12))
print("alive")' "$pid" "$1"
}

# unenforced has what Linux accepts, and the sentry would not carry out.
unenforced() {
  ip link add bridge up type bridge
  refusal iptables -t raw -A OUTPUT -j CT --notrack
  refusal ip link set bridge type bridge vlan_filtering 1
  refusal ip route add 10.0.0.0/8 dev bridge table 7
  refusal ip address add 10.0.0.1/8 dev bridge valid_lft 9 preferred_lft 9
  refusal bash -c 'echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter'
}
