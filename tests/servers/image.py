"""Builds docker/Dockerfile with buildah, and runs the image as a container engine would. Both need root."""

import json
import os
import shutil
from pathlib import Path

import psutil

from . import packages
from .base import OFFLINE, Server

ROOT = Path(__file__).parents[2]
CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"


def debian_with_python():
    """The files of a stand-in for the Dockerfile's base: Debian 12 and its Python 3.11, from this machine's mirror."""

    def build(folder):
        mirrors = packages.run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
        if not mirrors:
            raise RuntimeError("apt knows no mirror of Debian. Add one and run `apt-get update`.")
        folder.mkdir()
        options = ["--variant=minbase", "--include=python3-venv,python-is-python3,ca-certificates"]
        packages.run(packages.program("debootstrap", "debootstrap"), *options, "bookworm", folder / "root", mirrors[0])
        shutil.rmtree(folder / "root/var/cache/apt/archives")
        shutil.copy(f"/{CERTIFICATES}", folder / "root" / CERTIFICATES)  # pip then trusts what this machine trusts

    return packages.once("debian-12-python", build) / "root"


class Image:
    """`root` is the folder of its files, and `config` has its user, variables and command."""

    def __init__(self, folder):
        if os.geteuid() != 0:
            raise RuntimeError("The image's tests need root, to mount its files and to become its user.")
        self._folder, self._prefix = folder, packages.conda("buildah", "1.43.0")
        self._policy = f"--signature-policy={self._prefix}/etc/containers/policy.json"
        packages.apt("netavark", lambda: shutil.which("netavark", path="/usr/lib/podman"))

    def build(self):
        limits = ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]  # By default it raises the caller's.
        options = ["--isolation=chroot", *limits, self._policy, *self._base()]
        ignored = f"--ignorefile={ROOT}/docker/Dockerfile.dockerignore"
        self._buildah("build", *options, ignored, f"--file={ROOT}/docker/Dockerfile", "--tag=lakefeed", ROOT)
        self.config = json.loads(self._buildah("inspect", "--type=image", "lakefeed"))["OCIv1"]["config"]
        self._buildah("from", "--pull=never", "--name=built", self._policy, "localhost/lakefeed")
        self.root = Path(self._buildah("mount", "built").strip())
        for mount_point in ("etc/lakefeed", "secrets"):  # as an engine makes them
            (self.root / mount_point).mkdir(exist_ok=True)

    def close(self):
        self._buildah("rm", "--all")
        self._buildah("rmi", "--all", "--force")

    def command(self, *arguments, entrypoint=None, mounts=None, env=None, network=True):
        """As the image's user and as process 1, with no capabilities and only /tmp and `mounts` to write to."""
        user, group = self.config["User"].split(":")
        command = [packages.program("bwrap", "bubblewrap"), "--ro-bind", self.root, "/"]
        command += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp"]
        command += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--chdir", self.config["WorkingDir"]]
        command += [] if network else ["--unshare-net"]
        for inside, outside in (mounts or {}).items():
            command += ["--bind", outside, inside]
        command += ["--clearenv", "--setenv", "HOME", self.config["WorkingDir"]]
        for name, value in (dict(pair.split("=", 1) for pair in self.config["Env"]) | OFFLINE | (env or {})).items():
            command += ["--setenv", name, value]
        command += ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "--pdeathsig=keep"]
        command += ["--no-new-privs", "--inh-caps=-all", "--bounding-set=-all"]
        return [*command, *([entrypoint] if entrypoint else self.config["Entrypoint"]), *arguments]

    def run(self, *arguments, **options):
        return packages.run(*self.command(*arguments, **options), timeout=300)

    def _base(self):
        """Makes a stand-in for the base and returns the options that choose it, so that no registry is called."""
        if os.environ.get("LAKEFEED_PULL_BASE"):
            return []
        self._buildah("from", "--name=base", self._policy, "scratch")
        self._buildah("copy", "base", debian_with_python(), "/")
        self._buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "base")
        self._buildah("commit", "--rm", self._policy, "base", "localhost/base")
        return ["--pull=never", "--build-arg=BASE=localhost/base"]

    def _buildah(self, *arguments, **options):
        storage = [f"--root={self._folder}/images", f"--runroot={self._folder}/run", "--storage-driver=overlay"]
        return packages.run(self._prefix / "bin/buildah", "--log-level=error", *storage, *arguments, **options)


class Container(Server):
    """A command of the image that serves HTTP. It shares this machine's network, so it listens on loopback."""

    def __init__(self, folder, image, arguments, **options):
        super().__init__(folder)
        listen = arguments.index("--listen") + 1
        self._command = image.command(*arguments[:listen], str(self.port), *arguments[listen + 1 :], **options)

    def prepare(self):
        return self._command

    def terminate(self):
        """Sends SIGTERM to its process 1, as an engine does, and returns its exit status."""
        [first] = psutil.Process(self.process.pid).children()
        first.terminate()
        return self.process.wait(120)
