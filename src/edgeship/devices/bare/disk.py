"""A device's files, through its shell. It asks for no more than a small BusyBox has."""

import errno
import re
from collections.abc import Iterable
from pathlib import PurePath

from edgeship.devices.bare.shell import Outcome, Shell, words

# BusyBox often has no flock. So each deployment makes a link that names its shell, and goes on if no other live one
# has one. Where there is a flock it takes that as well, because the agent in Python knows no other lock.
LOCK = """
life() {
  read -r boot </proc/sys/kernel/random/boot_id && read -r fields </proc/$1/stat || return
  set -- ${fields##*) }
  [ $1 = Z ] || echo "$boot ${20}"
}
take_lock() {
  claim=$1.$$
  mkdir -p "${1%/*}" && rm -f "$claim" && ln -s "$(life $$)" "$claim" && true >>"$1" || return 2
  for other in "$1".*; do
    [ "$other" = "$claim" ] && continue
    if [ "$(readlink "$other")" = "$(life "${other##*.}")" ]; then rm -f "$claim"; return 1; fi
    rm -f "$other"
  done
  command -v flock >/dev/null || return 0
  exec 9>>"$1"
  flock -n 9 || { rm -f "$claim"; return 1; }
}
"""
TAKEN, BUSY = 0, 1
ABSENT = 100


class ShellDisk:
    """A `Disk`."""

    def __init__(self, shell: Shell) -> None:
        self.shell = shell

    def read(self, path: PurePath, start: int = 0, most: int | None = None) -> bytes | None:
        file = words(path)
        reading = f"dd if={file} bs={most} skip={start // most} count=1" if most else f"cat {file}"
        outcome = self.shell.run(f"[ -e {file} ] || exit {ABSENT}; {reading}")
        return None if outcome.status == ABSENT else _checked(outcome, path)

    def names(self, folder: PurePath) -> list[str]:
        return self._text(f"[ ! -d {words(folder)} ] || ls -1Atr {words(folder)}/", folder).splitlines()

    def destination(self, link: PurePath) -> str | None:
        outcome = self.shell.run(f"readlink {words(link)} || [ -e {words(link)} ]")
        return None if outcome.status else outcome.output.decode(errors="replace").removesuffix("\n")

    def hashes(self, paths: list[PurePath]) -> list[str | None]:
        lines = self.shell.text(f'for file in {words(*paths)}; do sha256sum <"$file" || echo; done').splitlines()
        return [line[:64] or None for line in lines + [""] * (len(paths) - len(lines))]

    def size(self, paths: list[PurePath]) -> int:
        return sum(
            map(int, re.findall(r"\d+", self.shell.text(f'for file in {words(*paths)}; do wc -c <"$file"; done')))
        )

    def modified(self, path: PurePath) -> float:
        seconds = self._text(f"date -r {words(path)} +%s", path).strip()
        return int(seconds) if seconds.isdecimal() else 0

    def free_bytes(self, folder: PurePath) -> int | None:
        existing = f'for folder in {words(folder, *folder.parents)}; do [ -e "$folder" ] && break; done'
        found = re.search(r"\s(\d+)\s+\d+%\s", self.shell.text(f'{existing}; df -Pk "$folder"'))
        return int(found[1]) * 1024 if found else None

    def make_folders(self, *folders: PurePath) -> None:
        self._text(f"mkdir -p {words(*folders)}", folders[0])

    def write(self, path: PurePath, size: int, chunks: Iterable[bytes]) -> None:
        command = f"mkdir -p {words(path.parent)} && cat >{words(path)} && sync {words(path)}"
        _checked(self.shell.feed(command, size, chunks), path)

    def rename(self, old: PurePath, new: PurePath) -> None:
        self._text(f"mv -f {words(old, new)}", new)

    def relink(self, link: PurePath, destination: str, spare: PurePath) -> None:
        self._text(f"relink {words(link, destination, spare)}", link)

    def remove(self, *paths: PurePath) -> None:
        self._text(f"rm -rf {words(*paths)}", paths[0].parent)

    def sync(self, *folders: PurePath) -> None:
        self._text(f"sync {words(*folders)}", folders[0])

    def try_lock(self, path: PurePath) -> bool:
        status = self.shell.run(f"{LOCK}take_lock {words(path)} 2>/dev/null", here=True).status
        if status not in (TAKEN, BUSY):
            self._text(f"mkdir -p {words(path.parent)} && true >>{words(path)}", path)  # which says why
            raise OSError(errno.EIO, "no link can be made there, or /proc is not mounted", str(path))
        return status == TAKEN

    def run(self, script: str, seconds: float) -> str:
        return self.shell.run(script, seconds=seconds).output.decode(errors="replace")

    def _text(self, command: str, about: PurePath) -> str:
        return _checked(self.shell.run(command), about).decode(errors="replace")


def _checked(outcome: Outcome, about: PurePath) -> bytes:
    if outcome.status:
        said = outcome.said.strip().rpartition("\n")[2][-300:] or f"exit status {outcome.status}"
        raise OSError(errno.ENOSPC if re.search("No space|[Qq]uota", said) else errno.EIO, said, str(about))
    return outcome.output
