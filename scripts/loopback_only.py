"""Runs a command in a network namespace that has loopback and no route out.

Ray and S3 clients look for cloud metadata services by default. In here a slip goes nowhere.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_SET_FLAGS, _UP = 0x8914, 0x1  # SIOCSIFFLAGS and IFF_UP


def main(command: list[str]) -> None:
    if command[0] == "--inside":
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        os.execvp(command[1], command[1:])
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if shutil.which("unshare") and not subprocess.run([*unshare, "true"], check=False).returncode:
        os.execvp("unshare", [*unshare, sys.executable, __file__, "--inside", *command])
    if os.environ.get("CI"):
        sys.exit("CI needs network namespaces; run it as root on Linux")
    print("This system gives no network namespace, so the command runs without.", file=sys.stderr)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
