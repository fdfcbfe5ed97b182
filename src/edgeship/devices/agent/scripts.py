"""Functions for a device's /bin/sh, which may be BusyBox's."""

# relink LINK DESTINATION SPARE, as `Disk.relink`. `mv` would move a link into the folder that another points to, and
# only a recent BusyBox has -T to stop that. So the new link is moved, under its own name, into the old one's folder.
RELINK = """
relink() {
  rm -f "$3/${1##*/}" && ln -s "$2" "$3/${1##*/}" && mv -f "$3/${1##*/}" "${1%/*}/"
}
"""
# limited SECONDS COMMAND: sets $status to the command's, or to `late` if it had to be killed with all that it began.
# Nothing that it leaves running holds the connection (3) or the lock (9). Not every BusyBox has `timeout` or `setsid`.
LIMITED = """
limited() {
  apart=$(command -v setsid)
  { $apart /bin/sh -c "$2" <&5 3>&- 5<&- 9>&- & } 5<&0
  started=$!
  $apart /bin/sh -c 'sleep $0 || exit; trap "" TERM; kill -9 -$1 || kill -9 $1; exit 0' "$1" $started \\
    </dev/null >/dev/null 2>&1 3>&- 9>&- &
  watch=$!
  wait $started 2>/dev/null
  status=$?
  kill -TERM $watch 2>/dev/null
  kill -TERM -$watch 2>/dev/null
  if wait $watch 2>/dev/null && [ $status != 0 ]; then status=late; fi
}
"""
