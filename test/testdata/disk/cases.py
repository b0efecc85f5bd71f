"""Cases in the manner of pjdfstest. They state no results, since those of the host are the right ones.

A case has a directory of its own. Its first step makes the files that it begins with, and may be done while an image is built.
"""

import os
import time

import operations
import survey

MAKERS = {
    "file": "write('X', 0, 1, 5000)",
    "directory": "os.mkdir('X')",
    "fifo": "os.mkfifo('X')",
    "symlink": "os.symlink('nowhere', 'X')",
    "device": "os.mknod('X', 0o20644, os.makedev(1, 3))",
}
ALL = {}


def make(kind, name, uid=0, gid=0):
    return f"{MAKERS[kind].replace('X', name)}, os.lchown('{name}', {uid}, {gid})"


def folder(name, mode, uid=0, gid=0):
    return f"os.mkdir('{name}'), os.chown('{name}', {uid}, {gid}), os.chmod('{name}', {mode:#o})"


def by(user, statement):
    """User 1 is in the groups 1 and 11, user 2 in 2 and 12, and so on."""
    return f"cases.run_as({user}, lambda: ({statement}))"


def run_as(user, action):
    with operations.as_user(user, user, user + 10):
        return action()


def case(name, given, *steps):
    assert name not in ALL, name
    ALL[name] = [", ".join(given) or "None", *steps]


def chmod_cases():
    for kind in "file", "directory", "fifo", "device":
        case(f"chmod: {kind}", [make(kind, "x")], "os.chmod('x', 0o111)", "os.chmod('x', 0o7777)", "os.chmod('x', 0)")
        case(f"chmod: {kind} through a symlink", [make(kind, "x"), "os.symlink('x', 'l')"], "os.chmod('l', 0o222)")
        case(f"chmod: {kind} of another user", [make(kind, "x", 1, 1)], by(2, "os.chmod('x', 0o777)"), by(1, "os.chmod('x', 0o1640)"))
        case(f"chmod: set-gid {kind} of another group", [make(kind, "x", 1, 2)], by(1, "os.chmod('x', 0o2755)"))
        case(f"chmod: set-gid {kind} of a second group", [make(kind, "x", 1, 11)], by(1, "os.chmod('x', 0o2755)"))
    for mode in 0o4777, 0o2777, 0o6777, 0o2666:
        given = [make("file", "x", 1, 1), f"os.chmod('x', {mode:#o})"]
        case(f"chmod: a write to mode {mode:o}", given, "write('x', 0, 2, 1)", by(2, "write('x', 0, 3, 1)"))
        case(f"chmod: a truncation of mode {mode:o}", given, by(2, "os.truncate('x', 1)"))


def chown_cases():
    for kind in MAKERS:
        case(f"chown: {kind}", [make(kind, "x")], "os.lchown('x', 123, 456)", "os.lchown('x', -1, 4294967294)", "os.lchown('x', 70000, -1)")
        case(f"chown: {kind} with no new owner", [make(kind, "x")], "os.lchown('x', -1, -1)")
        changes = [(2, -1, 2), (2, 2, -1), (1, 2, -1), (1, -1, 2), (1, -1, 11), (1, 1, 1)]
        case(f"chown: {kind} by users", [make(kind, "x", 1, 1)], *(by(user, f"os.lchown('x', {uid}, {gid})") for user, uid, gid in changes))
    case("chown: through a symlink", [make("file", "x"), "os.symlink('x', 'l')"], "os.chown('l', 5, 6)")
    for kind in "file", "directory":
        for mode in 0o6555, 0o6444:
            given = [make(kind, "x", 1, 1), f"os.chmod('x', {mode:#o})"]
            case(f"chown: {kind} of mode {mode:o} by root", given, "os.chown('x', 2, 2)")
            case(f"chown: {kind} of mode {mode:o} by its owner", given, by(1, "os.chown('x', -1, 11)"))


CREATORS = {
    "open": "touch(PATH, os.O_CREAT | os.O_EXCL, 0o2775)",
    "mkdir": "os.mkdir(PATH, 0o775)",
    "mkfifo": "os.mkfifo(PATH, 0o775)",
    "mknod": "os.mknod(PATH, 0o100775)",
    "symlink": "os.symlink('target', PATH)",
    "link": "os.link('source', PATH)",
    "mknod of a socket": "os.mknod(PATH, 0o140775)",
}


def creation_cases():
    source = make("file", "source", 1, 1)
    for call, template in CREATORS.items():

        def create(path, template=template):
            return template.replace("PATH", path)

        inner = create("'d/x'")
        case(f"{call}: owner, mode and times", [source, folder("d", 0o777, 3, 3)], by(1, inner), by(1, inner))
        case(f"{call}: umask", [source, folder("d", 0o777)], f"os.umask(0o527), {inner}")
        case(f"{call}: in a set-gid directory of another group", [source, folder("d", 0o2777, 3, 3)], by(1, inner))
        case(f"{call}: in a set-gid directory of a second group", [source, folder("d", 0o2777, 3, 11)], by(1, inner))
        case(f"{call}: under a default ACL", [source, folder("d", 0o777)], "set_acl('d', 'default', [2, 3], 6)", by(1, inner))
        case(f"{call}: without write permission", [source, folder("d", 0o555, 1, 1)], by(1, inner), inner)
        case(f"{call}: in a removed directory", [source, folder("d", 0o777)], f"os.chdir('d'), os.rmdir('../d'), {create(repr('x'))}")
        case(f"{call}: the longest name", [source], create("'n' * 255"), create("'n' * 256"))
        case(f"{call}: a name that is not UTF-8", [source], create(r"b'\xff\n'"))
        case(f"{call}: a slash at the end", [source], create("'x/'"))
        for kind in MAKERS:
            case(f"{call}: over a {kind}", [source, make(kind, "x")], create("'x'"), "remove_all('x')", create("'x'"))
    for kind, mode in ("character", 0o20600), ("block", 0o60600):
        device = f"os.mknod('d/x', {mode:#o}, os.makedev(240, 70000))"  # Nothing opens it.
        case(f"mknod: a {kind} device", [folder("d", 0o777)], by(1, device), device)
    case("mknod: a directory", [], "os.mknod('x', 0o40755)")


def path_cases():
    """Each call meets each fault that a path can have."""
    calls = {
        **CREATORS,
        "chmod": "os.chmod(PATH, 0o600)",
        "chown": "os.chown(PATH, -1, 1)",
        "rename from": "os.rename(PATH, 'other')",
        "rename to": "os.rename('source', PATH)",
        "rmdir": "os.rmdir(PATH)",
        "truncate": "os.truncate(PATH, 1)",
        "unlink": "os.unlink(PATH)",
        "utimensat": "os.utime(PATH)",
    }
    given = [make("file", "source", 1, 1), folder("shut", 0o666, 1, 1), make("file", "shut/x", 1, 1), "os.symlink('loop', 'loop')", "os.chmod('.', 0o777)"]
    paths = ["'missing/x'", "'source/x'", "'loop/x'", "'shut/x'", "'n' * 256 + '/x'", "'./' * 2048 + 'x'", "''"]
    for call, template in calls.items():
        case(f"{call}: bad paths", given, *(by(1, template.replace("PATH", path)) for path in paths))


def link_cases():
    for kind in "file", "fifo", "symlink", "device":
        steps = [
            "os.link('x', 'y', follow_symlinks=False)",
            "os.link('y', 'd/z', follow_symlinks=False)",
            "os.lchown('d/z', 5, 6)",
            "os.unlink('x')",
            "os.unlink('d/z')",
        ]
        case(f"link: {kind}", [make(kind, "x"), folder("d", 0o755)], *steps)
    case("link: directory", [make("directory", "x")], "os.link('x', 'y')")
    case("link: missing", [], "os.link('x', 'y')")
    case("link: many", [make("file", "x")], "[os.link('x', f'{i}') for i in range(300)]", "[os.unlink(f'{i}') for i in range(1, 300)]", "write('0', 0, 2, 9)")
    case(
        "link: open by a removed name",
        [make("file", "x")],
        "os.link('x', 'y'), hold('removed name', 'x', os.O_RDWR), os.unlink('x')",
        "write('y', 0, 2, 9000)",
        "describe_held('removed name'), write_held('removed name', 5, 3, 20000)",
        "os.unlink('y')",
        "describe_held('removed name')",
        "link_held('removed name', 'z')",
    )
    shared = "os.link('x', 'y'), hold('NAME', 'x', os.O_RDWR)"
    case("link: chmod while open by another name", [make("file", "x")], shared.replace("NAME", "chmod"), "os.chmod('y', 0o600)")
    case("link: locked by another name", [make("file", "x")], shared.replace("NAME", "locked"), "lock(files['locked'], 'flock')", "try_lock('y', 'flock')")
    case("link: a file with no name yet", [], "hold('nameless', '.', os.O_TMPFILE | os.O_RDWR)")


def open_cases():
    access = ["os.O_RDONLY", "os.O_WRONLY", "os.O_RDWR"]
    for kind in "file", "directory", "fifo":
        for mode in 0o421, 0o246, 0o604, 0o060:
            tries = [by(user, f"touch('x', {flags})") for user in (1, 2, 3) for flags in access]
            case(f"open: {kind} of mode {mode:03o}", [make(kind, "x", 1, 12), f"os.chmod('x', {mode:#o})"], f"list(map(evaluate, {tries}))")
    for kind in "file", "directory", "fifo", "symlink":
        flags = ["os.O_DIRECTORY", "os.O_NOFOLLOW", "os.O_WRONLY | os.O_TRUNC", "os.O_CREAT", "os.O_PATH | os.O_NOFOLLOW"]
        case(f"open: flags on a {kind}", [make(kind, "x")], *(f"touch('x', {each})" for each in flags))
    case("open: truncating without write permission", [make("file", "x")], by(1, "touch('x', os.O_RDONLY | os.O_TRUNC)"))
    case("open: truncating an empty file", ["touch('x')"], "touch('x', os.O_WRONLY | os.O_TRUNC)")
    case("open: creating with no permissions", ["os.chmod('.', 0o777)"], by(1, "touch('x', os.O_CREAT | os.O_RDWR, 0)"), by(1, "read('x')"))
    case("open: a socket", [], "os.mknod('x', 0o140644)", "touch('x', os.O_RDONLY)")
    case(
        "open: appending", [make("file", "x")], "hold('appended', 'x', os.O_WRONLY | os.O_APPEND)", "os.truncate('x', 7)", "os.write(files['appended'], b'end')"
    )
    case(
        "open: under an ACL",
        [make("file", "x")],
        "set_acl('x', 'access', [2], 6)",
        by(2, "write('x', 0, 2, 1)"),
        by(3, "read('x')"),
        "os.chmod('x', 0o640)",
        by(2, "write('x', 0, 3, 1)"),
        by(2, "read('x')"),
        "os.removexattr('x', 'system.posix_acl_access')",
        by(2, "read('x')"),
    )


def rename_cases():
    for old in MAKERS:
        case(f"rename: {old}", [make(old, "x", 5, 6), folder("d", 0o755)], "os.rename('x', 'y')", "os.rename('y', 'd/z')", "os.rename('d/z', 'x')")
        case(f"rename: {old} to itself", [make(old, "x")], "os.rename('x', 'x')")
        for new in MAKERS:
            given = [make(old, "x", 5, 6), folder("d", 0o755), make(new, "d/y")]
            case(f"rename: {old} over {new}", given, "linux.rename('x', 'd/y', linux.RENAME_NOREPLACE)", "os.rename('x', 'd/y')")
            case(f"rename: {old} exchanged with {new}", given, *["linux.rename('x', 'd/y', linux.RENAME_EXCHANGE)"] * 2)
    tree = [folder("x", 0o755), folder("x/d", 0o755), make("file", "x/d/f"), folder("y", 0o755), make("file", "y/g")]
    case("rename: a whole tree", tree, "os.rename('x', 'y/z')", "os.mkdir('x')", "os.rename('y/z/d', 'x/d')", "names('x/d/..')")
    case("rename: whole trees exchanged", tree, "linux.rename('x/d', 'y', linux.RENAME_EXCHANGE)", "os.unlink('y/f')", "os.rmdir('y')")
    case("rename: over a full directory", tree, "os.rename('x', 'y')", "os.unlink('y/g')", "os.rename('x', 'y')")
    case("rename: into itself", tree, "os.rename('x', 'x/d/z')", "os.rename('x/d', 'x')")
    case("rename: into itself with a flag", tree, "linux.rename('x', 'x/d', linux.RENAME_NOREPLACE)", "linux.rename('x', 'x/z', linux.RENAME_EXCHANGE)")
    case("rename: dots", tree, "os.rename('x/.', 'z')", "os.rename('x/d/..', 'z')", "os.rename('y', 'x/d/.')")
    case("rename: to its own hard link", [make("file", "x")], "os.link('x', 'y')", "os.rename('x', 'y')")
    case("rename: over one of two names", [make("file", "x"), make("file", "y")], "os.link('y', 'z')", "os.rename('x', 'y')")
    for modes in (0o555, 0o777), (0o777, 0o555):
        given = [folder("d", modes[0]), folder("e", modes[1]), make("file", "d/x", 1, 1)]
        case(f"rename: from mode {modes[0]:o} to mode {modes[1]:o}", given, by(1, "os.rename('d/x', 'e/x')"))
    given = [folder("d", 0o777), folder("e", 0o777), folder("d/x", 0o555, 1, 1)]
    case("rename: a directory without write permission", given, by(1, "os.rename('d/x', 'd/y')"), by(1, "os.rename('d/y', 'e/y')"))


def sticky_cases():
    for kind in "file", "directory", "symlink":
        removal = "os.rmdir('d/x')" if kind == "directory" else "os.unlink('d/x')"
        for user, who in (1, "the directory's owner"), (2, "its owner"), (3, "another"):
            given = [folder("d", 0o1777, 1, 1), make(kind, "d/x", 2, 2), make(kind, "d/own", user, user)]
            case(f"sticky: {kind} removed by {who}", given, by(user, removal))
            case(f"sticky: {kind} renamed by {who}", given, by(user, "os.rename('d/x', 'd/y')"))
            case(f"sticky: {kind} replaced by {who}", given, by(user, "os.rename('d/own', 'd/x')"))


def removal_cases():
    for kind in MAKERS:
        case(f"unlink: {kind}", [folder("d", 0o755), make(kind, "d/x")], by(1, "os.unlink('d/x')"), "os.unlink('d/x')", "os.unlink('d/x')")
        case(f"rmdir: {kind}", [folder("d", 0o755), make(kind, "d/x")], by(1, "os.rmdir('d/x')"), "os.rmdir('d/x')")
        case(f"rmdir: with a {kind} in it", [folder("d", 0o755), make(kind, "d/x")], "os.rmdir('d')", "remove_all('d/x')", "os.rmdir('d')", "os.mkdir('d')")
    case("unlink: a slash at the end", [make("file", "x")], "os.unlink('x/')")
    case("unlink: an open file", [make("file", "x")], "hold('open', 'x', os.O_RDWR)", "os.unlink('x')", "write_held('open', 9000, 2, 9)", "reopen('open')")
    case("unlink: a file that is open for reading", [make("file", "x")], "hold('read', 'x', os.O_RDONLY)", "os.unlink('x')", "describe_held('read')")
    steps = ["set_acl('x', 'access', [2], 6), hold('acl', 'x', os.O_RDWR)", "os.unlink('x')", "survey.xattrs(files['acl'])"]
    case("unlink: an open file with an ACL", [make("file", "x")], *steps)
    steps = ["hold_directory('emptied', 'd')", "remove_all('d')", "names_in('emptied')"]
    case("rmdir: an open directory that had a file", [folder("d", 0o755), make("file", "d/x")], *steps)
    case("rmdir: dots", [folder("d", 0o755)], "os.rmdir('d/.')", "os.rmdir('d/..')")
    case("rmdir: an open directory", [folder("d", 0o755)], "hold_directory('removed', 'd')", "os.rmdir('d')", "os.mkdir('x', dir_fd=directories['removed'])")
    case("rmdir: a mount point", [folder("d", 0o755)], "linux.mount('tmpfs', 'd', 'tmpfs')", "os.rmdir('d')", "linux.detach('d')", "os.rmdir('d')")
    case(
        "rmdir: a mount point that covers a file",
        [folder("d", 0o755), make("file", "d/x")],
        "linux.mount('tmpfs', 'd', 'tmpfs')",
        "os.rmdir('d')",
        "linux.detach('d')",
    )


def symlink_cases():
    for length in 1, 59, 60, 255, 256, 4095, 4096:
        case(f"symlink: a target of {length} bytes", [], f"symlink({length}, 1, 'l')", "os.rename('l', 'm')")
    case("symlink: an empty target", [], "os.symlink('', 'l')")
    case("symlink: creating its target", ["os.symlink('x', 'l')"], "write('l', 0, 1, 9)", "os.unlink('x')", "read('l')")


def truncate_cases():
    case("truncate: sizes", [make("file", "x")], *(f"os.truncate('x', {size})" for size in (4097, 1234567, 4096, 1, 5000, 0, -1)))
    case("truncate: to the same size", [make("file", "x")], "os.truncate('x', 5000)")
    case(
        "truncate: a huge hole",
        ["touch('x')"],
        "os.truncate('x', 1 << 40), write('x', 1 << 39, 1, 9), os.stat('x').st_size, os.rename('x', '../huge')",
        "os.truncate('../huge', 9)",
    )
    case("truncate: permissions", [make("file", "x", 1, 1)], by(2, "os.truncate('x', 1)"), by(1, "os.truncate('x', 2)"))
    for kind in "directory", "fifo", "symlink":
        case(f"truncate: {kind}", [make(kind, "x")], "os.truncate('x', 1)")
    steps = ["hold('writable', 'x', os.O_RDWR), hold('readable', 'x', os.O_RDONLY), os.chmod('x', 0)", "os.ftruncate(files['readable'], 1)"]
    case("truncate: descriptors", [make("file", "x")], *steps, by(1, "os.ftruncate(files['writable'], 9)"))


def utimensat_cases():
    now, omit, then = "(0, linux.UTIME_NOW)", "(0, linux.UTIME_OMIT)", "(1000000000, 123456789)"

    def utimensat(atime, mtime):
        return f"linux.utimensat('x', {atime}, {mtime}, linux.AT_SYMLINK_NOFOLLOW)"

    atime = "os.lstat('x').st_atime_ns"
    for kind in MAKERS:
        case(f"utimensat: {kind}", [make(kind, "x")], utimensat(then, then), utimensat(now, omit), utimensat(omit, omit), utimensat(omit, now))
    case("utimensat: atime", ["touch('x')"], utimensat("(77, 88)", omit), atime)
    case(
        "utimensat: before 1970 and after 2038",
        [make("file", "x")],
        utimensat(omit, "(-86400, 5)"),
        utimensat(omit, "(1 << 32, 7)"),
        "os.stat('x').st_mtime_ns",
    )
    case("utimensat: bad nanoseconds", [make("file", "x")], utimensat(omit, "(1, 10**9)"), utimensat("(1, -1)", omit))
    for mode in 0o644, 0o666:
        given = [make("file", "x", 1, 1), f"os.chmod('x', {mode:#o})"]
        case(f"utimensat: mode {mode:o} by another user", given, *(by(2, utimensat(*times)) for times in [(now, now), (then, then), (omit, now), (omit, omit)]))
    case("utimensat: by its owner", [make("file", "x", 1, 1), "os.chmod('x', 0)"], by(1, utimensat(then, then)), by(1, utimensat(now, now)))


def xattr_cases():
    for kind in MAKERS:
        steps = ["os.setxattr('x', 'user.a', b'1', follow_symlinks=False)", "os.removexattr('x', 'user.a', follow_symlinks=False)"]
        case(f"xattr: {kind}", [make(kind, "x")], *steps, steps[1])
    flags = [f"os.setxattr('x', 'user.a', b'{i}', os.XATTR_{flag})" for i, flag in enumerate(["REPLACE", "CREATE", "CREATE", "REPLACE"])]
    case("xattr: flags", [make("file", "x")], *flags)
    case("xattr: odd names", [make("file", "x")], "os.setxattr('x', 'user.a=b', b'\\0')", "os.setxattr('x', 'user.' + 'n' * 250, b'')")
    case("xattr: by another user", [make("file", "x")], by(1, "os.setxattr('x', 'user.a', b'1')"))


def fifo_cases():
    steps = ["hold('fifo', 'x', os.O_RDWR)", "send('x', 1)", "receive('fifo', 4)"]
    case("mkfifo: writing to a fifo", [make("fifo", "x")], "hold('written', 'x', os.O_RDWR)", "os.write(files['written'], b'x')")
    case("mkfifo: data left at the last close", [make("fifo", "x")], *steps, "close(files, 'fifo')", steps[0], steps[2])


def add_all():
    chmod_cases()
    chown_cases()
    creation_cases()
    path_cases()
    link_cases()
    open_cases()
    rename_cases()
    sticky_cases()
    removal_cases()
    symlink_cases()
    truncate_cases()
    utimensat_cases()
    xattr_cases()
    fifo_cases()


def steps():
    return max(map(len, ALL.values()))


def tick():
    """Returns a time that is later than all stamps so far, and earlier than all to come, however coarse they are."""
    time.sleep(0.03)
    now = time.time_ns()
    time.sleep(0.03)
    return now


def files_of_case(began):
    found = {}
    for name, facts in survey.below(".").items():
        status = os.lstat("." + name)
        found[f"file {name!a}"] = " ".join(f"{key}={value}" for key, value in facts.items() if value)
        found[f"new times of {name!a}"] = "m" * (status.st_mtime_ns > began) + "c" * (status.st_ctime_ns > began)
    return found


def take_step(number, evaluate):
    """Takes one step of each case, and returns its value and what the files are then. A case is looked at once more after its last step."""
    began = tick()
    results = {}
    for index, (name, statements) in enumerate(ALL.items()):
        if number > len(statements):
            continue
        os.makedirs(f"/{index}", 0o755, exist_ok=True)
        os.chdir(f"/{index}")
        statement = statements[number] if number < len(statements) else "None"
        os.umask(0o022)
        value = evaluate(statement)
        os.chdir(f"/{index}")
        results[name] = {"value": f"{value!r} from {statement}", **files_of_case(began)}
    return results


add_all()
