"""The statements with which the model begins, so that even a short run holds one of everything through a save."""

HOLD = [
    "os.mkdir('/e'), os.mkdir('/e/a'), os.mkdir('/e/b'), os.mkdir('/e/c'), crowd('/d', 200, 1)",
    "hold('image', '/a/c', os.O_RDONLY)",
    "write('/e/d', 0, 1, 9000), hold('removed', '/e/d', os.O_RDWR), os.unlink('/e/d')",
    "write('/e/d', 0, 2, 9000), hold('linked', '/e/d', os.O_RDWR), os.link('/e/d', '/e/a/a'), os.unlink('/e/d')",
    "write('/e/a/b', 0, 3, 9000), map_file('named', '/e/a/b'), poke('named', 0, 4, 100)",
    "write('/e/d', 0, 5, 9000), map_file('nameless', '/e/d'), os.unlink('/e/d')",
    "hold('locked', '/e/a/c', os.O_RDWR | os.O_CREAT), lock(files['locked'], 'flock'), lock(files['locked'], 'range')",
    "os.mkfifo('/e/a/d'), hold('fifo', '/e/a/d', os.O_RDWR), send('/e/a/d', 6)",
    "listen('socket', '/e/a/e')",
    "watch('watched', '/e/b'), touch('/e/b/a')",
    "hold_directory('directory', '/e/b'), begin_listing('listing', '/d')",
    "touch('/e/c/a'), linux.mount('tmpfs', '/e/c', 'tmpfs', options='mode=755'), touch('/e/c/b')",
    "os.mkdir('/e/e'), os.chdir('/e/e'), os.rmdir('/e/e')",
    "set_xattrs('/e', 20, 7, 8), set_acl('/e', 'default', [1000], 6), symlink(4000, 8, '/e/d')",
]

CHANGE = [
    "os.rename('/e', '/c')",
    "write('/a/c', 10, 9, 100), write('/c/a/a', 8000, 10, 5000), touch('/c/b/b')",
    "write_held('removed', 100, 11, 100), write_held('linked', 100, 12, 100)",
    "poke('named', 5000, 13, 100), poke('nameless', 5000, 14, 100)",
    "stir('/d', 200, 1, 15), continue_listing('listing')",
]

USE = [
    "survey.checksum(files['image']), describe_held('removed'), describe_held('linked'), describe('/c/a/a')",
    "peek('named', 9000), peek('nameless', 9000), read('/c/a/b')",
    "try_lock('/c/a/c', 'flock')",
    "try_lock('/c/a/c', 'range')",
    "send('/c/a/d', 16), receive('fifo', 15)",
    "knock('/c/a/e')",
    "events('watched'), names_in('directory'), end_listing('listing')",
    "names('/c/c'), linux.detach('/c/c'), names('/c/c')",
    "os.getcwd()",
    "os.mkdir('/c/e'), describe('/c'), describe('/c/d'), describe('/c/e')",
]
