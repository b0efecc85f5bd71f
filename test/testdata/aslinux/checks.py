import errno
import fcntl
import select
import struct
import termios

PATIENCE = 60


def equal(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


def error_of(call, *arguments):
    """Returns the name of a call's error, or None."""
    try:
        call(*arguments)
    except (OSError, termios.error) as error:
        return errno.errorcode[error.args[0]]
    return None


def events(file, mask=select.POLLIN | select.POLLPRI | select.POLLOUT, seconds=0):
    poll = select.poll()
    poll.register(file, mask)
    return sum(ready for _, ready in poll.poll(seconds * 1000))


def wait_for(file, mask):
    assert events(file, mask, PATIENCE), "gave up waiting"


def get_int(file, request):
    return struct.unpack("i", fcntl.ioctl(file, request, b"    "))[0]
