"""Gives pseudoterminals seeded random input, output and modes.

For each seed it prints a passed test whose name has a digest of all that was seen, so two kernels agree only if they behave alike.
The steps themselves go to the standard error.
"""

import fcntl
import hashlib
import os
import random
import select
import struct
import sys
import termios

IUTF8 = 0o40000
EXTPROC = 0o200000
INPUT_FLAGS = [termios.ICRNL, termios.INLCR, termios.IGNCR, termios.ISTRIP, termios.IUCLC, termios.IXON, termios.IXANY, termios.PARMRK, IUTF8]
OUTPUT_FLAGS = [termios.OPOST, termios.ONLCR, termios.OCRNL, termios.ONOCR, termios.ONLRET, termios.OLCUC, termios.XTABS]
ECHO_FLAGS = [termios.ECHO, termios.ECHOE, termios.ECHOK, termios.ECHOKE, termios.ECHONL, termios.ECHOCTL, termios.ECHOPRT]
LOCAL_FLAGS = [termios.ICANON, termios.ISIG, termios.IEXTEN, termios.NOFLSH, *ECHO_FLAGS]
TEXT = [b"a", b"Z", b"7", b"_", b"word", b" ", b"-", b";", b"\t", b"\b", b"\n", b"\r", b"\0", b"\x01", b"\xff", b"\xa9", "é".encode(), "€".encode()]
KEYS = [b"\x7f", b"\x7f", b"\x15", b"\x17", b"\x16", b"\x12", b"\x04", b"\x11", b"\x11", b"\x13"]
SIGNAL_KEYS = [b"\x03", b"\x1a", b"\x1c"]


def is_ready(fd, event):
    poll = select.poll()
    poll.register(fd, event)
    return bool(poll.poll(0))


def attempt(call, *arguments):
    try:
        return call(*arguments)
    except BlockingIOError:
        return None


class Session:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.master, self.replica = os.openpty()
        os.set_blocking(self.master, False)
        os.set_blocking(self.replica, False)
        self.packets = self.random.random() < 0.3
        fcntl.ioctl(self.master, termios.TIOCPKT, struct.pack("i", self.packets))
        self.seen = []

    def close(self):
        os.close(self.replica)
        os.close(self.master)

    def unread(self):
        return struct.unpack("i", fcntl.ioctl(self.replica, termios.FIONREAD, b"    "))[0]

    def some_of(self, pieces):
        return b"".join(self.random.choices(pieces, k=self.random.randint(1, 8)))

    def type(self, keys):
        os.write(self.master, keys)
        # Linux processes input in the background. A poll that finds none makes that begin, and FIONREAD waits for its end.
        is_ready(self.replica, select.POLLIN)
        self.seen.append(("type", keys, self.unread(), is_ready(self.replica, select.POLLIN)))

    def type_text(self):
        self.type(self.some_of(TEXT + KEYS))

    def type_signal(self):
        """Types the key alone, since a flush races with the echoes before it."""
        self.type(self.random.choice(SIGNAL_KEYS))

    def print(self):
        text = self.some_of(TEXT)
        self.seen.append(("print", text, is_ready(self.replica, select.POLLOUT), attempt(os.write, self.replica, text)))

    def change_mode(self):
        mode = termios.tcgetattr(self.replica)
        for index, flags in ((0, INPUT_FLAGS), (1, OUTPUT_FLAGS), (3, LOCAL_FLAGS)):
            for flag in self.random.sample(flags, self.random.randint(0, 2)):
                mode[index] ^= flag
        mode[3] &= ~EXTPROC
        if self.random.random() < 0.05:
            mode[3] |= EXTPROC
        mode[6][termios.VMIN] = self.random.choice([0, 1, 1, 3])
        mode[6][termios.VTIME] = self.random.choice([0, 0, 1])
        mode[6][self.random.choice([termios.VEOL, termios.VEOL2])] = self.random.choice([b"\0", b";", b"\x01", b"\xff"])
        when = self.random.choice([termios.TCSANOW, termios.TCSANOW, termios.TCSAFLUSH])
        termios.tcsetattr(self.replica, when, mode)
        self.seen.append(("mode", when, [oct(flags) for flags in mode[:4]], termios.tcgetattr(self.replica)[4:], self.unread()))

    def flush(self):
        queue = self.random.choice([termios.TCIFLUSH, termios.TCOFLUSH, termios.TCIOFLUSH])
        termios.tcflush(self.replica, queue)
        self.seen.append(("flush", queue))

    def flow(self):
        action = self.random.choice([termios.TCOOFF, termios.TCOON, termios.TCOON, termios.TCOON, termios.TCIOFF, termios.TCION])
        termios.tcflow(self.replica, action)
        self.seen.append(("flow", action))

    def read_input(self):
        while self.unread() or is_ready(self.replica, select.POLLIN):
            size = self.random.choice([1, 2, 5, 60])
            self.seen.append(("read", size, attempt(os.read, self.replica, size)))

    def read_output(self):
        output = b""
        while packet := attempt(os.read, self.master, 4096):
            if self.packets and packet[0] != termios.TIOCPKT_DATA:
                self.seen.append(("status", packet[0]))
                continue
            output += packet[1:] if self.packets else packet
        self.seen.append(("output", output))

    def step(self):
        self.random.choices([self.type_text, self.type_signal, self.print], weights=[12, 1, 3])[0]()
        self.read_output()
        self.random.choices([lambda: None, self.change_mode, self.flush, self.flow], weights=[24, 8, 1, 2])[0]()
        self.read_input()
        self.read_output()


for seed in range(int(sys.argv[1])):
    session = Session(seed)
    for _ in range(60):
        session.step()
    session.close()
    steps = "".join(f"{seed} {step}\n" for step in session.seen)
    sys.stderr.write(steps)
    print(f"passed terminal::seed-{seed}-{hashlib.sha256(steps.encode()).hexdigest()[:8]}")
