# Connects standard input and output to a host and port through toolcell's proxy, for ssh.
# shellcheck shell=bash
host=$1 port=$2 proxy_port=$3
if [[ ,${no_proxy-}, == *,"$host",* ]]; then
    exec 3<>"/dev/tcp/$host/$port" || exit 1
else
    [[ $host == *:* ]] && host=[$host]
    exec 3<>"/dev/tcp/127.0.0.1/$proxy_port" || exit 1
    printf 'CONNECT %s:%s HTTP/1.1\r\nConnection: close\r\n\r\n' "$host" "$port" >&3
    read -r _ status _ <&3
    while read -r line <&3 && [[ $line != $'\r' ]]; do :; done
    if [[ $status != 200 ]]; then
        cat <&3 >&2
        exit 1
    fi
fi
# ssh ends this process when it is done, and sees the end of its output when the server is.
cat <&0 >&3 &
exec cat <&3
