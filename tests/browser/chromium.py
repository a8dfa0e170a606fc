"""Finds Chromium, and as root on Debian installs it. `python -m tests.browser.chromium` is a step of `make test`."""

import os
import shutil
import subprocess
import sys

APT_INSTALL = ["apt-get", "install", "-y", "--no-install-recommends", "chromium", "fonts-dejavu-core"]
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def program():
    """`CHROMIUM` names a browser that is not on the PATH."""
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, filter(None, names))), None)


def install():
    if program():
        return
    if not (shutil.which("apt-get") and os.geteuid() == 0):
        print(f"The browser tests need Chromium, or CHROMIUM set to it. On Debian: sudo {' '.join(APT_INSTALL)}")
        return
    print("Installing Chromium", flush=True)
    # One source that is out of reach fails the update, and need not fail the installation.
    subprocess.run(["apt-get", "update"], capture_output=True)
    command = [*APT_INSTALL, "-o", "Acquire::Retries=3", "-o", "DPkg::Lock::Timeout=120"]
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(command, env=environment, input="", capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nChromium could not be installed.")


if __name__ == "__main__":
    install()
