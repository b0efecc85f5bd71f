import ctypes
import errno
import fcntl
import os
import struct
import tempfile

from calls import Case, await_sleep, call, finish, in_child, start

# The disk, a tmpfs and a volume.
PLACES = ["/var/tmp", "/dev/shm", "/mnt/volume"]
MS_RDONLY = 1
MS_REMOUNT = 32
MS_BIND = 4096
FLOCK = "hhqqi4x"


def conflict(file, kind, first, length):
    """Returns the lock that is in the way, without its pid. The open file is another owner than the process."""
    answer = fcntl.fcntl(file, fcntl.F_OFD_GETLK, struct.pack(FLOCK, kind, os.SEEK_SET, first, length, 0))
    found, _, first, length, _ = struct.unpack(FLOCK, answer)
    return found, first, length


class Files(Case):
    @in_child
    def test_a_read_only_mount_changes_nothing(self):
        call("unshare", 0x20000)  # CLONE_NEWNS
        for place in PLACES:
            with tempfile.TemporaryDirectory(dir=place) as directory:
                with open(directory + "/file", "w") as file:
                    file.write("kept")
                call("mount", directory.encode(), directory.encode(), None, MS_BIND, None)
                call("mount", None, directory.encode(), None, MS_BIND | MS_REMOUNT | MS_RDONLY, None)
                self.check_read_only(directory + "/file")
                call("umount", directory.encode())

    def check_read_only(self, path):
        before = os.stat(path)
        with self.fails("EROFS"):
            os.truncate(path, 0)
        with open(path) as file:
            for target in (path, file.fileno()):
                with self.fails("EROFS"):
                    os.chmod(target, 0o777)
                with self.fails("EROFS"):
                    os.chown(target, 1, 1)
                with self.fails("EROFS"):
                    os.utime(target, (1, 1))
                with self.assertRaises(OSError):
                    os.setxattr(target, "user.name", b"value")
        self.assertEqual(os.stat(path), before)

    def test_getlk_describes_a_whole_lock(self):
        for place in PLACES:
            with tempfile.NamedTemporaryFile(dir=place) as file:
                fcntl.lockf(file, fcntl.LOCK_EX, 5, 10)
                fcntl.lockf(file, fcntl.LOCK_EX, 5, 15)
                fcntl.lockf(file, fcntl.LOCK_SH, 0, 20)
                self.assertEqual(conflict(file, fcntl.F_RDLCK, 17, 1), (fcntl.F_WRLCK, 10, 10))
                self.assertEqual(conflict(file, fcntl.F_WRLCK, 30, 1), (fcntl.F_RDLCK, 20, 0))
                self.assertEqual(conflict(file, fcntl.F_RDLCK, 30, 1), (fcntl.F_UNLCK, 30, 1))

    def test_a_lock_that_becomes_shared_wakes_a_reader(self):
        for place in PLACES:
            with tempfile.NamedTemporaryFile(dir=place) as file:
                fcntl.lockf(file, fcntl.LOCK_EX)
                reader = start(lambda: fcntl.lockf(file, fcntl.LOCK_SH))
                await_sleep(reader)
                fcntl.lockf(file, fcntl.LOCK_SH)
                self.assertEqual(finish(reader), 0)

    def test_one_of_two_that_wait_for_each_other_fails(self):
        for place in PLACES:
            self.check_deadlock(place)

    def check_deadlock(self, place):
        with tempfile.NamedTemporaryFile(dir=place) as file:

            def lock(byte):
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX, 1, byte)
                    return 0
                except OSError as error:
                    fcntl.lockf(file, fcntl.LOCK_UN)
                    return error.errno

            def other():
                lock(1)
                os.write(write_end, b"x")
                return lock(0)

            read_end, write_end = os.pipe()
            lock(0)
            child = start(other)
            os.read(read_end, 1)
            results = {lock(1), finish(child)}
        self.assertEqual(results, {0, errno.EDEADLK})

    def test_taking_turns_is_no_deadlock(self):
        with tempfile.NamedTemporaryFile() as file:

            def other():
                fcntl.lockf(file, fcntl.LOCK_EX, 1, 1)
                os.write(write_end, b"x")
                fcntl.lockf(file, fcntl.LOCK_EX, 1, 0)

            read_end, write_end = os.pipe()
            fcntl.lockf(file, fcntl.LOCK_EX, 1, 0)
            child = start(other)
            os.read(read_end, 1)
            await_sleep(child)
            fcntl.lockf(file, fcntl.LOCK_UN, 1, 0)
            fcntl.lockf(file, fcntl.LOCK_EX, 1, 1)
            self.assertEqual(finish(child), 0)

    def test_vmsplice(self):
        def vmsplice(fd, buffer, flags=0):
            return call("vmsplice", fd, struct.pack("PN", ctypes.addressof(buffer), len(buffer)), 1, flags)

        read_end, write_end = os.pipe()
        received = ctypes.create_string_buffer(8)
        with self.fails("EAGAIN"):
            vmsplice(read_end, received, os.SPLICE_F_NONBLOCK)
        sent = ctypes.create_string_buffer(b"text", 4)
        self.assertEqual(vmsplice(write_end, sent), 4)
        self.assertEqual(vmsplice(read_end, received), 4)
        self.assertEqual(received.value, b"text")
        self.assertLess(vmsplice(write_end, ctypes.create_string_buffer(4 << 20)), 4 << 20)

    def test_an_unknown_flag_of_pwritev2_is_refused(self):
        for place in PLACES:
            with tempfile.NamedTemporaryFile(dir=place) as file, self.fails("EOPNOTSUPP"):
                os.pwritev(file.fileno(), [b"x"], 0, 1 << 30)
