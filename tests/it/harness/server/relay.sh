# A stdio MCP server that relays to the test process: it connects its three streams to named pipes
# in the directory $1 and writes its pid to $1/pids. It exits when the test closes its stdout.
cd "$1" || exit
mkfifo $$.stdin $$.stdout $$.stderr
exec 3<&0
cat -u <&3 >$$.stdin &
cat -u $$.stderr >&2 &
env >env
echo $$ >pids
exec cat -u $$.stdout
