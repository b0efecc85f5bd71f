# shellcheck shell=bash
# Two network namespaces on a bridge, with routes, rules and traffic. A test appends the function to run.

# within runs a command in a namespace, or in the first for "root".
within() {
  if [ "$1" = root ]; then "${@:2}"; else nsenter --net="/run/netns/$1" "${@:2}"; fi
}

serve() {
  within "$1" setsid python3 -c '
import selectors, socket, sys
waiting = selectors.DefaultSelector()
for port in sys.argv[1:]:
    waiting.register(socket.create_server(("", int(port))), selectors.EVENT_READ, "listener")
print(flush=True)
while True:
    for key, _ in waiting.select():
        if key.data:
            waiting.register(key.fileobj.accept()[0], selectors.EVENT_READ)
        elif data := key.fileobj.recv(65536):
            key.fileobj.sendall(data)
        else:
            waiting.unregister(key.fileobj).fileobj.close()
' "${@:2}" >"/tmp/ready-$1" 2>&1 &
  until [ -s "/tmp/ready-$1" ]; do sleep 0.02; done
}

# stream keeps one connection busy, and counts its round trips in a file.
stream() {
  within "$1" setsid python3 -c '
import itertools, os, socket, sys, time
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
for trip in itertools.count():
    data = os.urandom(5000)
    connection.sendall(data)
    assert connection.recv(5000, socket.MSG_WAITALL) == data
    print(trip, flush=True)
    time.sleep(0.02)
' "$2" "$3" >"/tmp/stream-$1" 2>&1 &
  until [ -s "/tmp/stream-$1" ]; do sleep 0.02; done
}

# clutter keeps rarer things in a namespace's stack: sockets of several kinds, and packets for a neighbour that never answers.
clutter() {
  within "$1" setsid python3 -c '
import socket, time
packets = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
pings = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP)
group = socket.socket(type=socket.SOCK_DGRAM)
group.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton("239.1.1.1") + socket.inet_aton("10.9.0.3"))
print(flush=True)
while True:
    with socket.socket() as attempt:
        attempt.settimeout(0.2)
        attempt.connect_ex(("10.9.0.77", 80))
    time.sleep(0.01)
' >/tmp/clutter 2>&1 &
  until [ -s /tmp/clutter ]; do sleep 0.02; done
  [ -z "$(cat /tmp/clutter)" ]
}

# tunnel keeps a tun device open, and returns each UDP datagram that is routed into it.
tunnel() {
  setsid python3 -c '
import fcntl, os, struct
device = os.open("/dev/net/tun", os.O_RDWR)
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"tun%d", IFF_TUN | IFF_NO_PI))
print(flush=True)
while packet := os.read(device, 2000):
    if packet[0] == 0x45 and packet[9] == 17:
        os.write(device, packet[:12] + packet[16:20] + packet[12:16] + packet[22:24] + packet[20:22] + packet[24:])
' >/tmp/tunnel 2>&1 &
  until [ -s /tmp/tunnel ]; do sleep 0.02; done
  ip link set tun0 up
  ip address add 10.4.0.1/24 dev tun0
}

attach() {
  ip netns add "$1"
  ip link add "to-$1" type veth peer name inner netns "$1"
  ip link set "to-$1" master bridge up
  within "$1" ip link set lo up
  within "$1" ip link set inner up
  within "$1" ip address add "$2/24" dev inner
  within "$1" ip route add default via 10.9.0.1
}

build() {
  ip link add bridge type bridge
  ip link set bridge up
  ip address add 10.9.0.1/24 dev bridge
  ip address add 10.7.0.1/32 dev lo
  ip address add 10.8.0.1/32 dev eth0
  attach a 10.9.0.2
  attach b 10.9.0.3
  within b ip address add fd00::3/64 dev inner
  within a ip address add 10.6.0.1/32 dev inner
  ip route add 10.6.0.0/16 via 10.9.0.2
  iptables -A INPUT -p tcp --dport 81 -m comment --comment closed -j REJECT
  iptables -A INPUT -p udp --dport 81 -j DROP
  iptables -A INPUT -p tcp -m multiport --dports 82,83 -m conntrack --ctstate NEW -j DROP
  iptables -A INPUT -m addrtype --dst-type LOCAL -m mark --mark 5 -j DROP
  iptables -A INPUT -p icmp --icmp-type redirect -j DROP
  iptables -A OUTPUT -m owner --uid-owner 4321 -j DROP
  iptables -t nat -A POSTROUTING -p tcp -d 10.5.0.1 -j SNAT --to-source 10.9.0.1:500
  within a iptables -A INPUT -p tcp --dport 81 -j REJECT
  within a iptables -t nat -A PREROUTING -p tcp --dport 90 -j DNAT --to-destination 10.9.0.2:80
  serve root 80 81
  serve a 80 81
  stream root 10.9.0.2 90
  stream a 127.0.0.1 80
  stream b 10.9.0.2 80
  clutter b
  tunnel
  within a bash -c 'echo 77 >/proc/sys/net/core/somaxconn'
  # A namespace that has ended, but that an open file still points to.
  setsid bash -c 'exec 3< <(exec unshare --net bash -c "echo; sleep 0.1"); read -ru 3; exec 4</proc/$!/net/dev; cat <&3; echo; exec sleep infinity' >/tmp/ended 2>&1 &
  until [ -s /tmp/ended ]; do sleep 0.02; done
}

settings() {
  for namespace in root a b; do
    within $namespace ip -oneline -batch - <<<$'address\nlink\nroute'
  done | sort
  iptables -S
  iptables -t nat -S
  within a iptables -t nat -S
  within a cat /proc/sys/net/core/somaxconn
}

try() {
  within "$1" bash -c ": </dev/tcp/$2/$3" 2>/dev/null && echo open || echo refused
}

traffic() {
  {
    try root 10.9.0.2 80
    try root 10.6.0.1 80
    try root 10.9.0.2 90
    try root 10.7.0.1 80
    try a 127.0.0.1 80
    try b 10.9.0.2 80
    try b 10.9.0.1 80
    try b 10.9.0.1 81
    try b 10.9.0.2 81
    (exec 3<>/dev/udp/10.4.0.2/7 && echo tunnelled >&3 && head -n 1 <&3)
  } | xargs
  for file in /tmp/stream-*; do
    trips=$(wc -l <"$file")
    until [ "$(wc -l <"$file")" -gt $((trips + 1)) ]; do
      if grep Error "$file"; then return; fi
      sleep 0.01
    done
  done
  echo "the streams go on"
}

masquerade() {
  ip link add bridge type bridge
  ip link set bridge up
  ip address add 10.9.0.1/24 dev bridge
  attach a 10.9.0.2
  echo 1 >/proc/sys/net/ipv4/ip_forward
  iptables -t nat -A POSTROUTING -s 10.9.0.0/24 -o eth0 -j MASQUERADE
}

# lose leaves each stream with a packet that only a timer will send again, and one of them without a route.
lose() {
  within a iptables -I INPUT -j DROP
  within b ip link set inner down
  sleep 0.1
}

stop_losing() {
  within a iptables -D INPUT -j DROP
  within b ip link set inner up
  # Its IPv6 address went when the device was down.
  within b ip address add fd00::3/64 dev inner
}

rebuild() {
  attach c 10.9.0.4
  [ "$(try c 10.9.0.2 80)" = open ]
  ip link delete to-a
  ip link delete to-b
  ip netns delete c
  ip link delete bridge
  ip link delete tun0
  iptables -F INPUT
}

remains() {
  ip -o link | cut -d: -f2 | sort | xargs
  try root 127.0.0.1 81
}

