"""Create an account for each learner, and print `name,password` for each."""

import argparse
import os
import pwd
import secrets
import subprocess
import sys

from tdtutor.errors import UserError
from tdtutor.hub.settings import NAME, NAME_RULE, read_group

_SYMBOLS = "abcdefghjkmnpqrstuvwxyz23456789"  # none that looks like another on paper


def add_learners(names: list[str]) -> None:
    group = read_group(os.environ)
    for name in names:
        if not NAME.fullmatch(name):
            raise UserError(f"The name {name!r} {NAME_RULE}. No account was made.")
        if name == group or names.count(name) > 1:
            raise UserError(f"{name!r} is given twice, or is the group. No account was made.")
        if _exists(name):
            raise UserError(
                f"The account {name!r} exists. Leave it out; to let it in with its own password, "
                f"run `usermod -aG {group} {name}`. No account was made."
            )
    if os.geteuid() != 0:
        raise UserError("Only root can create accounts. Use sudo.")
    _run("groupadd", "--force", group)
    for name in names:
        password = "-".join("".join(secrets.choice(_SYMBOLS) for _ in range(4)) for _ in range(4))
        _run("useradd", "--create-home", "--shell", "/bin/bash", "--groups", group, name)
        os.chmod(pwd.getpwnam(name).pw_dir, 0o700)
        _run("chpasswd", stdin=f"{name}:{password}\n")
        print(f"{name},{password}", flush=True)


def _exists(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False


def _run(*command: str, stdin: str = "") -> None:
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    done = subprocess.run(
        command, input=stdin, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    if done.returncode:
        raise UserError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME")
    try:
        add_learners(parser.parse_args().names)
    except (UserError, OSError) as error:
        sys.exit(f"tdtutor: {error}")
