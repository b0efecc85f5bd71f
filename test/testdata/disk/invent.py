"""Makes up statements from a seed. It runs on the host, and looks at the files there so that most statements succeed."""

import fcntl
import os
import random
import stat

import linux
import operations as held
import survey

NAMES = ["a", "b", "c", "d", "e", "é f", "g" * 255]
WHEN = 1_000_000_000_123_456_789

# The inodes that stand for the image's.
image = set()


def planting():
    """Returns the statements that make the image's files."""
    statements = []
    for folder in "/a", "/b", "/a/a", "/a/b", "/b/a", "/a/a/a":
        statements += [f"os.mkdir('{folder}')", f"write('{folder}/c', 0, 1, 5000)", f"write('{folder}/d', 0, 2, 70)", f"os.symlink('c', '{folder}/e')"]
    return statements


def note_image():
    image.update(os.lstat(path).st_ino for path in survey.walk("/"))


def link_of_mapping(name):
    start = held.mappings[name]
    return f"self/map_files/{start:x}-{start + held.MAPPING:x}"


def mapped_file(name):
    return os.stat(link_of_mapping(name), dir_fd=held.PROC)


def may_be_aged(path):
    """Kernels differ in whether a write to a mapping sets the mtime, and a copy from the image that of its directory."""
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        return status.st_ino not in image
    return not any(os.path.samestat(status, mapped_file(name)) for name in held.mappings)


def ageing():
    """Returns the statements that give one mtime to all that was changed."""
    paths = [path for path in survey.walk("/", survey.CROWD) if os.lstat(path).st_mtime_ns > survey.LONG_AGO]
    return [f"set_mtime({path!r}, {WHEN})" for path in paths if may_be_aged(path)]


def holders():
    """Returns for each open or mapped file its status, and the name by which it is held."""
    links = [held.path_of(fd) for fd in held.files.values()] + [link_of_mapping(name) for name in held.mappings]
    return [(os.stat(link, dir_fd=held.PROC), os.readlink(link, dir_fd=held.PROC)) for link in links]


def is_removed_from_image(status):
    """gVisor's overlay goes on showing such a file as the image has it."""
    return status.st_nlink == 0 and status.st_ino in image


class NothingFits(Exception):
    pass


class Inventor:
    """Each method that begins with `to_` returns a list of statements, of which one is taken."""

    def __init__(self, chance, on_microvm):
        self.chance = chance
        self.on_microvm = on_microvm
        self.modes = {path: os.lstat(path).st_mode for path in survey.walk("/", survey.CROWD)}

    def pick(self, choices):
        choices = list(choices)
        if not choices:
            raise NothingFits
        return self.chance.choice(choices)

    def number(self, bits):
        """Small ones are as likely as large ones."""
        return self.chance.randrange(1 << self.chance.randint(1, bits))

    def old(self, *kinds):
        return self.pick(path for path, mode in self.modes.items() if path != "/" and (not kinds or stat.S_IFMT(mode) in kinds))

    def file(self):
        return self.old(stat.S_IFREG)

    def folder(self):
        return self.old(stat.S_IFDIR)

    def new(self):
        """Now and then it exists."""
        parents = [path for path, mode in self.modes.items() if stat.S_ISDIR(mode) and len(path) < 600]
        if os.stat(".").st_nlink > 0:
            parents.append("")
        for _ in range(4):
            path = os.path.join(self.pick(parents), self.chance.choices(NAMES, [4, 4, 4, 4, 4, 2, 1])[0])
            if not os.path.lexists(path):
                break
        return path

    def is_held_by_another_name(self, status):
        """gVisor's overlay keeps a mode, an owner and locks for each name that is held."""
        held_as = {name for other, name in holders() if os.path.samestat(status, other)}
        return bool(held_as) and (status.st_nlink > 1 or len(held_as.union(self.names_of(status))) > 1)

    def coherent(self, path):
        if self.is_held_by_another_name(os.lstat(path)):
            raise NothingFits
        return path

    def movable(self, path):
        if self.on_microvm and os.path.isdir(path) and os.lstat(path).st_ino in image:
            raise NothingFits  # Linux's overlay gives EXDEV.
        return path

    def renaming(self, old, new):
        """Returns the first arguments of a rename. gVisor removes a name that is renamed to another of the same file."""
        if os.path.lexists(new) and os.path.samestat(os.lstat(old), os.lstat(new)):
            raise NothingFits
        return f"{self.movable(old)!r}, {self.movable(new)!r}"

    def slot(self, table, prefix):
        return self.pick(name for name in (f"{prefix}{i}" for i in range(4)) if name not in table)

    def content(self):
        return f"{self.number(17)}, {self.number(20)}, {1 + self.number(16)}"

    def to_create(self):
        path = self.new()
        return [
            f"write({path!r}, {self.content()})",
            f"write({path!r}, 0, {self.number(20)}, {1 + self.number(14)}, os.O_CREAT | os.O_TRUNC)",
            f"touch({path!r}, os.O_CREAT | os.O_EXCL)",
            f"os.mkdir({path!r})",
            f"os.mkdir({path!r}, 0o750)",
            f"os.mkfifo({path!r})",
            f"os.symlink({self.old()!r}, {path!r})",
            f"symlink({self.pick([5, 59, 60, 127, 128, 900, 4095])}, {self.number(20)}, {path!r})",
        ]

    def to_write(self):
        path = self.file()
        return [f"write({path!r}, {self.content()})", f"os.truncate({path!r}, {self.number(18)})", f"allocate({path!r}, {self.number(17)}, 9000)"]

    def to_link(self):
        return [f"os.link({self.old(stat.S_IFREG, stat.S_IFLNK, stat.S_IFIFO)!r}, {self.new()!r}, follow_symlinks=False)"]

    def to_remove(self):
        return [f"os.unlink({self.old()!r})", f"os.unlink({self.file()!r})", f"remove_directory({self.folder()!r})", f"remove_all({self.old()!r})"]

    def to_rename(self):
        old = self.pick([self.old(), self.folder()])
        flags, new = self.pick([(0, self.new()), (0, self.new()), (0, self.old()), (linux.RENAME_NOREPLACE, self.new()), (linux.RENAME_EXCHANGE, self.old())])
        if not new.startswith("/") or new.startswith(old + "/") or old.startswith(new + "/"):
            return [f"os.rename({self.renaming(old, new)})"]  # With a flag, two errnos could be right.
        return [f"linux.rename({self.renaming(old, new)}, {flags})"]

    def to_set_attributes(self):
        path = self.coherent(self.old(stat.S_IFREG, stat.S_IFDIR, stat.S_IFIFO))
        return [
            f"os.chmod({path!r}, {self.chance.randrange(0o2000):#o})",
            f"os.lchown({self.coherent(self.old())!r}, {self.number(20)}, {self.number(20)})",
            f"set_mtime({self.pick(filter(may_be_aged, self.modes))!r}, {WHEN + self.number(50)})",
        ]

    def to_set_xattrs(self):
        path = self.old(stat.S_IFREG, stat.S_IFDIR)
        # On ext4 all of a file's must fit in one block.
        sizes = [(1, 0), (1, 100), (20, 8)] if self.on_microvm else [(1, 0), (1, 100), (2, 3000), (1, 20000), (2, 65536), (200, 8), (40, 900)]
        count, length = self.pick(sizes)
        users = list(range(1000, 1000 + self.pick([1, 3, 40])))
        return [
            f"set_xattrs({path!r}, {count}, {self.number(20)}, {length})",
            f"set_xattrs({path!r}, {count}, {self.number(20)}, {length})",
            f"os.removexattr({path!r}, 'user.0')",
            f"set_acl({self.coherent(path)!r}, 'access', {users}, {self.chance.randrange(8)})",
            f"set_acl({self.folder()!r}, 'default', {users}, {self.chance.randrange(8)})",
        ]

    def to_look(self):
        return [f"describe({self.old()!r})", f"describe({self.new()!r})", f"names({self.folder()!r})", f"read({self.file()!r})"]

    def to_make_a_crowd(self):
        return [f"crowd({self.new()!r}, 200, {self.pick([1, 3])})"]

    def crowded(self):
        return self.pick(path for path in self.modes if stat.S_ISDIR(self.modes[path]) and os.path.exists(f"{path}/steady1"))

    def to_stir(self):
        path = self.crowded()
        count = 40 * sum(name.startswith("steady-folder") for name in os.listdir(path))
        return [f"stir({path!r}, {count}, {self.pick([1, 4])}, {self.number(20)})"]

    def to_open(self):
        name = self.slot(held.files, "file")
        return [
            f"hold({name!r}, {self.file()!r}, os.O_RDWR)",
            f"hold({name!r}, {self.file()!r}, os.O_RDONLY)",
            f"hold({name!r}, {self.new()!r}, os.O_RDWR | os.O_CREAT)",
        ]

    def held_file(self, kind=stat.S_IFREG):
        return self.pick(name for name, fd in held.files.items() if stat.S_IFMT(os.fstat(fd).st_mode) == kind)

    def to_use_an_open_file(self):
        name = self.held_file()
        statements = [f"survey.checksum(files[{name!r}])", f"close(files, {name!r})"]
        if not fcntl.fcntl(held.files[name], fcntl.F_GETFL) & os.O_RDWR:
            return statements
        statements += [
            f"describe_held({name!r})",
            f"reopen({name!r})",
            f"write_held({name!r}, {self.content()})",
            f"write_held({name!r}, {self.content()})",
            f"os.ftruncate(files[{name!r}], {self.number(17)})",
            f"link_held({name!r}, {self.new()!r})",
        ]
        if self.is_held_by_another_name(os.fstat(held.files[name])):
            return statements
        return [
            *statements,
            f"os.fchmod(files[{name!r}], {self.chance.randrange(0o1000):#o})",
            f"lock(files[{name!r}], 'flock')",
            f"lock(files[{name!r}], 'range')",
        ]

    def to_try_a_lock(self):
        path = self.coherent(self.pick(self.names_of(os.fstat(held.files[self.held_file()]))))
        return [f"try_lock({path!r}, 'flock')", f"try_lock({path!r}, 'range')"]

    def names_of(self, status):
        return [path for path in self.modes if os.path.samestat(status, os.lstat(path))]

    def to_change_what_is_held(self):
        statuses = [os.fstat(fd) for table in (held.files, held.directories) for fd in table.values()]
        statuses += [mapped_file(name) for name in held.mappings] + [os.stat(".")]
        path = self.pick(path for path in self.names_of(self.pick(statuses)) if path != "/")
        statements = [f"remove_all({path!r})", f"os.rename({self.renaming(path, self.new())})"]
        if stat.S_ISREG(self.modes[path]):
            statements += [
                f"os.link({path!r}, {self.new()!r})",
                f"[os.link({path!r}, {self.new()!r}), os.unlink({path!r})]",
                f"write({path!r}, {self.content()})",
            ]
        return statements

    def to_map(self):
        return [f"map_file({self.slot(held.mappings, 'mapping')!r}, {self.file()!r})"]

    def to_use_a_mapping(self):
        name = self.pick(held.mappings)
        size = min(mapped_file(name).st_size, held.MAPPING)
        offset = self.pick(range(size))
        poke = f"poke({name!r}, {offset}, {self.number(20)}, {min(size - offset, 1 + self.number(14))})"
        return [poke, poke, poke, f"peek({name!r}, {size})", f"peek({name!r}, {size})", f"unmap({name!r})"]

    def to_enter_a_directory(self):
        statements = [f"os.chdir({self.folder()!r})", "os.getcwd()"]
        if is_removed_from_image(os.stat(".")):
            return statements
        return [*statements, "names('.')", "os.mkdir('a')"]

    def to_open_a_directory(self):
        return [f"hold_directory({self.slot(held.directories, 'directory')!r}, {self.folder()!r})"]

    def to_use_an_open_directory(self):
        name = self.pick(held.directories)
        if is_removed_from_image(os.fstat(held.directories[name])):
            return [f"close(directories, {name!r})"]
        inner = self.pick(NAMES)
        return [
            f"names_in({name!r})",
            f"os.mkdir({inner!r}, dir_fd=directories[{name!r}])",
            f"os.unlink({inner!r}, dir_fd=directories[{name!r}])",
            f"os.fchdir(directories[{name!r}])",
            f"close(directories, {name!r})",
        ]

    def to_listen(self):
        return [f"listen({self.slot(held.listeners, 'listener')!r}, {self.new()!r})"]

    def to_use_a_socket(self):
        knock = f"knock({self.old(stat.S_IFSOCK)!r})"
        return [knock, knock, knock, f"close(listeners, {self.pick(held.listeners)!r})"]

    def to_use_a_fifo(self):
        path = self.old(stat.S_IFIFO)
        is_held = any(os.path.samestat(os.lstat(path), os.fstat(fd)) for fd in held.files.values())
        if not is_held:
            return [f"hold({self.slot(held.files, 'file')!r}, {path!r}, os.O_RDWR)"]
        name = self.held_file(stat.S_IFIFO)
        return [f"send({path!r}, {self.number(20)})"] * 3 + [f"receive({name!r}, 15)"] * 2 + [f"receive({name!r}, 65536), close(files, {name!r})"]

    def to_watch(self):
        return [f"watch({self.slot(held.watches, 'watch')!r}, {self.pick(['/', self.folder(), self.folder()])!r})"]

    def to_read_events(self):
        name = self.pick(held.watches)
        return [f"events({name!r})"] * 3 + [f"events({name!r}), close(watches, {name!r})"]

    def to_list_in_parts(self):
        if "listing" not in held.listings:
            return [f"begin_listing('listing', {self.crowded()!r})"]
        return ["continue_listing('listing')", "continue_listing('listing')", "end_listing('listing')"]

    def to_mount(self):
        mounted = [path for path in self.modes if path != "/" and linux.is_mount_point(path)]
        if len(mounted) > 1 or mounted and self.chance.random() < 0.5:
            return [f"linux.detach({self.pick(mounted)!r})"]
        source = self.pick(path for path, mode in self.modes.items() if stat.S_ISDIR(mode) and os.lstat(path).st_ino not in image)
        return [
            f"linux.mount('tmpfs', {self.folder()!r}, 'tmpfs', options='mode=755')",
            f"linux.mount({source!r}, {self.folder()!r}, flags=linux.MS_BIND)",
        ]


# How likely each kind is.
EDITS = {"create": 10, "write": 4, "link": 3, "remove": 3, "rename": 8, "set_attributes": 3, "set_xattrs": 3, "look": 3, "make_a_crowd": 0.4, "stir": 1}
HOLDS = {
    "open": 3, "use_an_open_file": 5, "change_what_is_held": 5, "map": 2, "use_a_mapping": 4, "enter_a_directory": 2, "use_an_open_directory": 2,
    "open_a_directory": 1, "try_a_lock": 2, "listen": 1, "use_a_socket": 2, "use_a_fifo": 3, "watch": 1, "read_events": 2, "list_in_parts": 2, "mount": 1,
}  # fmt: skip


def statement(seed, only_edits, on_microvm):
    chance = random.Random(seed)
    inventor = Inventor(chance, on_microvm)
    weights = EDITS if only_edits else EDITS | HOLDS
    for _ in range(1000):
        kind = chance.choices(list(weights), weights.values())[0]
        try:
            return inventor.pick(getattr(inventor, f"to_{kind}")())
        except NothingFits:
            continue
    return "os.mkdir('/a')"  # Nothing is left.
