import sys

from cluster.processes.forking import serve_forks
from cluster.processes.serving import serve
from trainables.hardware import collect_garbage_rarely

collect_garbage_rarely()
if sys.argv[2] == "--template":
    serve_forks(int(sys.argv[1]), int(sys.argv[3]), sys.argv[4:])
else:
    serve(int(sys.argv[1]), sys.argv[2:])
