"""Sets up a semaphore and two queues, and uses them once a line has come, which is after a save."""

from calls import await_sleep, call, finish, start
from ipc import GETVAL, hold, kill, new_semaphore, open_queue, receive, send

semaphores = new_semaphore(1)
holder = hold(semaphores)
filled = open_queue(b"/filled")
send(filled, b"kept", 2)
empty = open_queue(b"/empty")
receiver = start(lambda: receive(empty)[1])
await_sleep(receiver)
print("ready", flush=True)

input()
kill(holder)
send(empty, b"", 7)
print(call("semctl", semaphores, 0, GETVAL), receive(open_queue(b"/filled")), finish(receiver))
