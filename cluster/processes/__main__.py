"""The entry point of a spawned process. `Spawned` writes its command line."""

import sys

from cluster.processes.forking import serve_forks
from cluster.processes.serving import serve
from trainables.hardware import collect_garbage_rarely

collect_garbage_rarely()
socket_fd, arguments = int(sys.argv[1]), sys.argv[2:]
if arguments[0] == "--template":
    serve_forks(socket_fd, parent_pid=int(arguments[1]), preload=arguments[2:])
else:
    serve(socket_fd, names=arguments)
