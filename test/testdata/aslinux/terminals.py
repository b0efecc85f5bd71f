import fcntl
import os
import select
import signal
import struct
import termios
import threading

from checks import PATIENCE, equal, error_of, events, get_int, wait_for

IUTF8 = 0o40000


def terminal(iflag=0, lflag=0, without=0, **characters):
    master, replica = os.openpty()
    mode = termios.tcgetattr(replica)
    mode[0] |= iflag
    mode[3] = (mode[3] | lflag) & ~without
    for name, value in characters.items():
        mode[6][getattr(termios, name)] = value
    termios.tcsetattr(replica, termios.TCSANOW, mode)
    return master, replica


def read(fd):
    wait_for(fd, select.POLLIN)
    return os.read(fd, 8192)


def expect(fd, want):
    got = b""
    while len(got) < len(want) and want.startswith(got):
        got += read(fd)
    equal(got, want)


def check_typing(keys, lines, echo, **mode):
    master, replica = terminal(**mode)
    os.write(master, keys)
    equal([read(replica) for _ in lines], lines)
    expect(master, echo)


def in_child(function):
    """Starts a process, whose exit code says whether the function returned."""
    pid = os.fork()
    if pid:
        return pid
    try:
        signal.alarm(PATIENCE)
        function()
        os._exit(0)
    except BaseException as error:
        print(function.__name__, repr(error), flush=True)
        os._exit(1)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def lead_session(replica):
    os.setsid()
    fcntl.ioctl(replica, termios.TIOCSCTTY, 0)


def test_editing():
    rub = b"\b \b"
    check_typing(b"no\x15yes\n", [b"yes\n"], b"no" + 2 * rub + b"yes\r\n")
    check_typing(b"no\x15yes\n", [b"yes\n"], b"no^U\r\nyes\r\n", without=termios.ECHOKE)
    check_typing(b"a bc \x17\n", [b"a \n"], b"a bc " + 3 * rub + b"\r\n")
    check_typing("aé\x7f\n".encode(), [b"a\n"], "aé".encode() + rub + b"\r\n", iflag=IUTF8)
    check_typing(b"ab\t\x7f\x01\x7f\n", [b"ab\n"], b"ab\t" + 6 * b"\b" + b"^A" + 2 * rub + b"\r\n")
    check_typing(b"ab\x7fc\n", [b"ac\n"], b"ab\\b/c\r\n", lflag=termios.ECHOPRT)
    check_typing(b"\x16\x03\n", [b"\x03\n"], b"^\b^C\r\n")
    check_typing(b"ab\x12\n", [b"ab\n"], b"ab^R\r\nab\r\n")
    check_typing(b"a\x04\x04b;c\r", [b"a", b"", b"b;", b"c\n"], b"ab;c\r\n", VEOL=b";")
    check_typing(b"secret\n", [b"secret\n"], b"\r\n", lflag=termios.ECHONL, without=termios.ECHO)
    check_typing(5000 * b"x" + b"\n", [4095 * b"x" + b"\n"], b"", without=termios.ECHO)


def test_a_signal_flushes():
    check_typing(b"lost\x03kept\n", [b"kept\n"], b"^Ckept\r\n")
    check_typing(b"a\x03b\n", [b"ab\n"], b"a^Cb\r\n", lflag=termios.NOFLSH)


def test_reads_that_need_no_input():
    for tenths in (0, 1):
        _, replica = terminal(without=termios.ICANON, VMIN=0, VTIME=tenths)
        equal(os.read(replica, 9), b"")


def test_a_read_ends_when_input_pauses():
    master, replica = terminal(without=termios.ICANON, VMIN=5, VTIME=1)
    os.write(master, b"ab")
    equal(os.read(replica, 9), b"ab")


def test_packet_mode():
    master, replica = terminal()
    fcntl.ioctl(master, termios.TIOCPKT, struct.pack("i", 1))
    termios.tcflow(replica, termios.TCOOFF)
    equal(read(master), bytes([termios.TIOCPKT_STOP]))
    termios.tcflow(replica, termios.TCOON)
    termios.tcflush(replica, termios.TCIFLUSH)
    equal(read(master), bytes([termios.TIOCPKT_START | termios.TIOCPKT_FLUSHREAD]))


def test_a_flood_fills_the_buffers():
    master, replica = terminal(without=termios.ICANON)
    for fd in (master, replica):
        os.set_blocking(fd, False)
        equal("EAGAIN" in (error_of(os.write, fd, 4096 * b"x") for _ in range(100)), True)


def test_hang_up():
    master, replica = terminal()
    os.close(master)
    equal(os.read(replica, 1), b"")
    equal(error_of(os.write, replica, b"x"), "EIO")
    equal(error_of(termios.tcgetattr, replica), "EIO")
    equal(events(replica), select.POLLIN | select.POLLOUT | select.POLLERR | select.POLLHUP)


def test_job_control():
    master, replica = terminal(lflag=termios.TOSTOP)
    mode = termios.tcgetattr(replica)

    def signal_that_stops(call, *arguments):
        def job():
            os.setpgid(0, 0)
            call(*arguments)

        pid = in_child(job)
        status = os.waitpid(pid, os.WUNTRACED)[1]
        os.kill(pid, signal.SIGKILL)
        return os.WSTOPSIG(status)

    def shell():
        lead_session(replica)
        equal(signal_that_stops(os.read, replica, 0), signal.SIGTTIN)
        equal(signal_that_stops(os.write, replica, b"x"), signal.SIGTTOU)
        equal(signal_that_stops(termios.tcsetattr, replica, termios.TCSANOW, mode), signal.SIGTTOU)
        equal(error_of(fcntl.ioctl, terminal()[1], termios.TIOCSCTTY, 0), "EPERM")

    equal(exit_code(in_child(shell)), 0)
    equal(os.tcgetpgrp(master), 0)


def test_a_hang_up_reaches_the_leader_and_then_its_job():
    master, replica = terminal()
    reader, writer = os.pipe()

    def job():
        signal.sigwait([signal.SIGHUP])
        os.write(writer, b"hung up")

    def shell():
        os.close(master)
        lead_session(replica)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        pid = in_child(job)
        os.setpgid(pid, pid)
        os.tcsetpgrp(replica, pid)
        os.write(writer, b"%d" % pid)
        signal.sigwait([signal.SIGHUP])

    leader = in_child(shell)
    foreground = int(read(reader))
    equal(os.tcgetpgrp(master), foreground)
    os.close(master)
    equal(exit_code(leader), 0)
    equal(read(reader), b"hung up")


def test_a_save_keeps_lines_and_stopped_echoes():
    master, replica = terminal()
    os.write(master, b"\x13one\ntw\x16")
    wait_for(replica, select.POLLIN)
    yield
    equal(events(master), select.POLLOUT)
    os.write(master, b"\x15\x7fo\n\x11")
    equal([read(replica), read(replica)], [b"one\n", b"two\n"])
    expect(master, b"one\r\ntw^\b^U\b \b\b \bo\r\n")
    equal(get_int(replica, termios.TIOCOUTQ), 0)


def test_a_save_does_not_shorten_a_read():
    got = []
    masters = []
    readers = []
    for tenths in (0, 255):
        master, replica = terminal(without=termios.ICANON, VMIN=3, VTIME=tenths)
        os.write(master, b"a")
        masters.append(master)
        readers.append(threading.Thread(target=lambda fd: got.append(os.read(fd, 9)), args=[replica], daemon=True))
        readers[-1].start()
    yield
    for master, reader in zip(masters, readers, strict=True):
        os.write(master, b"bc")
        reader.join(PATIENCE)
    equal(got, [b"abc", b"abc"])
