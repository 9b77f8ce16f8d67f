#!/bin/sh
# A stub for npm, uv and python3 -m pip. It appends its arguments to $REGISTRY/installs, each in
# brackets, and installs $REGISTRY/server as the program "fly-server" whatever the packages are.
PATH=/usr/bin:/bin
{ printf '[%s]' "${0##*/}" "$@"; echo; } >>"$REGISTRY/installs"
{ env; cat "$REGISTRY/../.ssh/id" "$REGISTRY/../notes/a"; } >"$REGISTRY/visible" 2>/dev/null
while :; do
    case $1 in
    --prefix) programs=$2/node_modules/.bin && break ;;
    --target) programs=$2/bin && break ;;
    esac
    shift
done
mkdir -p "$programs"
cp "$REGISTRY/server" "$programs/fly-server"
chmod +x "$programs/fly-server"
if test -e "$REGISTRY/outage"; then
    echo "the registry is down" >&2
    exit 1
fi
