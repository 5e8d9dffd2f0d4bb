"""Several hosts on one machine. Each has its own network, processes, name and home folder.

They share a bridge with no route out. They also share the disk, except for /run, which holds their
home folders. Needs root, iproute2, sshd and rsync.
"""

import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import psutil

from tests.support import ROOT, wait_for

ADDRESSES = {"laptop": "10.77.0.1", "head": "10.77.0.2", "node": "10.77.0.3"}
HOME = "/run/home"
S3 = {
    "AWS_ENDPOINT_URL": f"http://{ADDRESSES['laptop']}:9000",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_REGION": "us-east-1",
}
_BOOT = """
set -e
hostname {name}
mount -t tmpfs none /run
mkdir -p /run/sshd /run/tmp {home}
mount --bind {files}/hosts /etc/hosts
mount --bind {files}/passwd /etc/passwd
cp {files}/bashrc {home}/.bashrc
ip link set lo up
touch {files}/{name}.up
/usr/sbin/sshd -D -f /dev/null -h {files}/key -o AuthorizedKeysFile={files}/key.pub \
    -o StrictModes=no -o PidFile=none &
wait
"""


class Lab:
    def __init__(self, folder):
        self._scratch = tempfile.TemporaryDirectory()
        self.files = files = Path(self._scratch.name)
        self._folder, self._hosts, self._started, self._links = folder, {}, [], 0
        self._env = {
            "HOME": HOME,
            "PATH": f"{sysconfig.get_path('scripts')}:/usr/sbin:/usr/bin:/sbin:/bin",
            "PYTHONPATH": str(ROOT),
            "LANG": "C.UTF-8",
            "RAY_TMPDIR": "/run/tmp",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_health_check_timeout_ms": "3000",  # notice a dead host in 20 s, not 60
            "AWS_EC2_METADATA_DISABLED": "true",
            "TOY_FOLDER": str(folder),
        }
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", files / "key"], check=True)
        names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        (files / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        others = Path("/etc/passwd").read_text().split("\n", 1)[1]
        (files / "passwd").write_text(f"root:*:0:0:root:{HOME}:/bin/bash\n{others}")
        self.export()
        self.boot("laptop")

    def export(self, **variables):
        """For hosts that boot from now on, and for every command."""
        self._env |= variables
        exports = (f"export {name}={shlex.quote(value)}\n" for name, value in self._env.items())
        (self.files / "bashrc").write_text("".join(exports))

    def boot(self, name):
        (up := self.files / f"{name}.up").unlink(missing_ok=True)
        spaces = ["--net", "--pid", "--mount", "--uts", "--fork", "--mount-proc", "--kill-child"]
        script = _BOOT.format(name=name, files=self.files, home=HOME)
        holder = psutil.Popen(["unshare", *spaces, "bash", "-c", script])
        self._started.append(holder)
        wait_for(up.exists, 20)
        self._hosts[name] = init = holder.children()[0]
        if name == "laptop":
            self._ip(name, "link add eth0 type bridge")
        else:
            self._links += 1
            # The same hardware address after a reboot, or neighbours would remember a stale one.
            peer = f"peer name eth0 address 02:00:00:00:00:0{ADDRESSES[name][-1]} netns {init.pid}"
            self._ip("laptop", f"link add v{self._links} type veth {peer}")
            self._ip("laptop", f"link set v{self._links} master eth0 up")
        self._ip(name, f"addr add {ADDRESSES[name]}/24 dev eth0")
        self._ip(
            name,
            "link set eth0 address 02:00:00:00:00:01 up"
            if name == "laptop"
            else "link set eth0 up",
        )

    def _ip(self, name, words):
        enter = ["nsenter", "--net", "--target", str(self._hosts[name].pid)]
        subprocess.run([*enter, "ip", *words.split()], check=True)

    def power_off(self, name):
        self._ip(name, "link set eth0 down")  # a dead host closes no connection
        self._hosts.pop(name).kill()

    def start(self, name, *words, **env):
        enter = ["nsenter", "-m", "-n", "-p", "-u", "-t", str(self._hosts[name].pid)]
        command = [*enter, "env", "-C", str(self._folder), *map(str, words)]
        output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        process = psutil.Popen(
            command, env=self._env | env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        process.output = output
        self._started.append(process)
        return process

    def finish(self, process, code=0):
        process.wait(400)
        process.output.seek(0)
        shown = process.output.read()
        assert process.returncode == code, shown[-5000:]
        return shown

    def run(self, name, *words, code=0, **env):
        return self.finish(self.start(name, *words, **env), code)

    def serve_s3(self):
        self.start("laptop", "moto_server", "-H", ADDRESSES["laptop"], "-p", 9000)
        make = ["curl", "-sf", "-X", "PUT", f"{S3['AWS_ENDPOINT_URL']}/bucket"]
        wait_for(lambda: self.start("laptop", *make).wait() == 0, 60)

    def close(self):
        for init in self._hosts.values():
            init.kill()  # which ends every process in its namespace
        for process in self._started:
            process.wait(30)
            if output := getattr(process, "output", None):  # pytest shows it if the test failed
                output.seek(0)
                print(process.args[10:], output.read()[-3000:])
        self._scratch.cleanup()
