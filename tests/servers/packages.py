"""Gets software from apt, Maven and conda-forge, once per machine."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

CACHE = Path(os.environ.get("LAKEFEED_SERVERS") or Path.home() / ".cache/lakefeed-servers").absolute()
POMS = Path(__file__).parent / "poms"
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def run(*command, **options):
    """Run a command to its end and return its output, which a failure shows."""
    command = [str(part) for part in command]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout[-6000:]}")
    return done.stdout


def lock(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    return FileLock(CACHE / f"{name}.lock")


def once(name, build):
    """The cache folder `name`, filled by `build(folder)` unless an earlier call finished that."""
    folder = CACHE / name
    finished = folder / ".installed"
    with lock(name):
        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            finished.touch()
    return folder


def apt(package, find):
    """The path that `find()` gives, after installing `package` if it gives none."""
    with lock("apt"):
        if not find():
            if os.geteuid() != 0:
                raise RuntimeError(f"The tests need {package}. Run: sudo apt-get install {package}")
            get = ["apt-get", "-y", "-o", "DPkg::Lock::Timeout=600"]
            env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            run(*get, "update", env=env)
            run(*get, "install", "--no-install-recommends", package, env=env)
        return Path(find())


def program(name, package):
    # Debian puts daemons in /usr/sbin, which only root has on its PATH.
    return apt(package, lambda: shutil.which(name) or shutil.which(name, path="/usr/sbin"))


def java():
    """Java 17 if it is there: the one version that all these servers run on."""
    found = sorted(Path("/usr/lib/jvm").glob("*-17-*/bin/java"))
    return found[0] if found else program("java", "default-jdk-headless")


def jars(name):
    """The folder of the jars that poms/<name>.xml lists, with their dependencies."""
    pom = POMS / f"{name}.xml"
    java()

    def build(folder):
        mvn = program("mvn", "maven")
        folder.mkdir()
        shutil.copy(pom, folder / "pom.xml")  # Maven writes beside the pom.
        with lock("maven"):  # Its local repository is not safe for two at a time.
            run(mvn, "-B", "-q", COPY_JARS, "-DincludeScope=runtime", "-DoutputDirectory=jars", cwd=folder)

    return once(f"{name}-{hashlib.sha256(pom.read_bytes()).hexdigest()[:8]}", build) / "jars"


def conda(package, version, *options):
    """The prefix of an environment that holds one package of conda-forge."""

    def build(folder):
        if not shutil.which("micromamba"):
            raise RuntimeError(f"The tests need micromamba on the PATH, to install {package}.")
        channel = ["--override-channels", "-c", "conda-forge"]
        run("micromamba", "create", "-y", "-q", "-p", folder, *channel, *options, f"{package}={version}")

    return once(f"{package}-{version}", build)


def venv(name, *requirements):
    """The bin folder of an environment apart from lakefeed's, whose pins would clash with these."""

    def build(folder):
        python = folder / "bin/python"
        if uv := shutil.which("uv"):
            run(uv, "venv", "--python", sys.executable, folder)
            run(uv, "pip", "install", "--python", python, *requirements)
        else:
            run(sys.executable, "-m", "venv", folder)
            run(python, "-m", "pip", "install", *requirements)

    return once(name, build) / "bin"


def npm(package, version):
    """The folder of the commands of one npm package."""

    def build(folder):
        folder.mkdir()
        quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
        run(program("npm", "npm"), "install", "--prefix", folder, *quiet, f"{package}@{version}")

    return once(f"{package}-{version}", build) / "node_modules/.bin"


def go(module, version):
    """The command that a Go module builds."""
    name = module.rpartition("/")[2]

    def build(folder):
        run(program("go", "golang"), "install", f"{module}@v{version}", env=os.environ | {"GOBIN": str(folder)})

    return once(f"{name}-{version}", build) / name
